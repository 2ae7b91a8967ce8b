"""What the port does with requests that no API server would send, and while the operator stops."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctrlfwk import Webhook
from ctrlfwk._webhook import server
from ctrlfwk._webhook.conversion import handler
from ctrlfwk.kinds import ConfigMap
from tests.support.replica import PORTS, Pages
from tests.support.routes import GROUP, AlphaToBeta, BetaToV1
from tests.support.webhook_port import WebhookPort, free_port, own_authority, review

VALIDATE, CONVERT = "/validate/rules", f"/convert/route.{GROUP}"
GOOD = review({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})


class Rules(Webhook[ConfigMap]):
    pass


def changed(**request):
    return GOOD | {"request": GOOD["request"] | request}


def conversion(*hosts, version="v1alpha1"):
    objects = [
        {"apiVersion": f"{GROUP}/v1", "kind": "Route", "metadata": {"name": host}, "spec": {"target": {"host": host}}}
        for host in hosts
    ]
    request = {"uid": "1", "desiredAPIVersion": f"{GROUP}/{version}", "objects": objects}
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}


def start(kube, *parts):
    number = free_port()
    kube.run(*parts, webhook_url=f"https://127.0.0.1:{number}", leader_election_id="it", **PORTS)
    return number, WebhookPort(number, own_authority(kube, "it"))


def test_a_bad_request_gets_a_4xx_that_says_why_and_the_server_goes_on(kube):
    number, port = start(kube, Rules(), AlphaToBeta(), BetaToV1())
    for status, said, *request in [
        (400, "no JSON", VALIDATE, b""),
        (400, "no JSON", VALIDATE, b'{"a": "\xff"}'),
        (400, "no JSON", VALIDATE, b"[" * 100_000),
        (400, "valid dictionary", VALIDATE, b"[]"),
        (400, "request: Field required", VALIDATE, {"kind": "AdmissionReview"}),
        (400, "request.operation", VALIDATE, changed(operation="CONNECT")),
        (400, "request.object.metadata", VALIDATE, changed(object=GOOD["request"]["object"] | {"metadata": 1})),
        (400, "with metadata", VALIDATE, changed(object={"apiVersion": "v1", "kind": "ConfigMap"})),
        (400, "needs an oldObject", VALIDATE, changed(operation="UPDATE")),
        (400, "the kind 'Pod'", VALIDATE, review({"apiVersion": "v1", "kind": "Pod", "metadata": {}})),
        (400, "request.desiredAPIVersion", CONVERT, GOOD),
        (400, f"the kind 'Route' of '{GROUP}/v9'", CONVERT, conversion("a", version="v9")),
        (404, "no webhook", "/validate/other", GOOD),
        (400, "no JSON", VALIDATE, None, None, "GET"),
        (413, "limit of 8 MiB", VALIDATE, b" " * (8 * 2**20 + 1)),
        (413, "limit of 8 MiB", VALIDATE, iter([b" " * 2**20] * 8 + [b" "])),
    ]:
        reply = port.post(*request)
        assert (reply.status, said in reply.text) == (status, True), reply.text
    for stranger in (socket.create_connection(("127.0.0.1", number)), port.connect().sock):
        with stranger:
            stranger.sendall(b"neither TLS nor HTTP\r\n\r\n")
            stranger.recv(100)
    assert json.loads(port.post(VALIDATE, GOOD).text)["response"] == {"uid": "1", "allowed": True}
    assert not [line for line in kube.log if "ERROR" in line or "Traceback" in line]
    pages = Pages("\n".join(line for line in kube.log if "/metrics" in line))
    assert pages.total("controller_runtime_webhook_requests_total", webhook=VALIDATE, code="413") == 2


def test_the_one_object_of_a_list_that_hangs_is_named(kube, monkeypatch):
    release = threading.Event()

    class Hanging(BetaToV1):
        def down(self, new):
            if new.name == "hangs":
                release.wait()
            return super().down(new)

    monkeypatch.setattr(handler, "_CONVERSION_SECONDS", 1)
    _, port = start(kube, AlphaToBeta(), Hanging())
    results = [
        json.loads(port.post(CONVERT, conversion("a", host, "b")).text)["response"]["result"]
        for host in ("hangs", "fine")
    ]
    release.set()
    assert [each["status"] for each in results] == ["Failure", "Success"]
    assert "Route hangs from v1 to v1alpha1. The conversion took too long" in results[0]["message"]


def test_behind_a_service_it_is_ready_with_no_cache_and_serves_on_after_it_is_told_to_stop(kube, monkeypatch):
    monkeypatch.setattr(server, "_LEAST_LINGER_SECONDS", 1)
    monkeypatch.setattr(server, "_QUIET_SECONDS", 1)
    number = free_port()
    operator = kube.run(Rules(), webhook_bind_address=f"127.0.0.1:{number}", **PORTS)
    pages = Pages("\n".join(line for line in kube.log if "/metrics" in line))
    port = WebhookPort(number, own_authority(kube, "rules"), f"any-name.{kube.namespace}.svc")
    assert pages.get("/readyz/webhooks") == (200, "ok\n") and not port.post(VALIDATE, GOOD).will_close
    assert any("there is no ValidatingWebhookConfiguration" in line for line in kube.log)

    stopping = threading.Thread(target=operator.stop)
    stopping.start()
    kube.wait_until(lambda: pages.get("/readyz/webhooks")[0] == 500)
    reply = port.post(VALIDATE, GOOD)
    assert (reply.status, reply.will_close) == (200, True)
    stopping.join()
    with pytest.raises(ConnectionRefusedError):
        port.connect()


def test_a_request_that_is_within_its_timeout_is_answered_before_the_operator_stops(kube, kubectl):
    asked = threading.Event()

    class Slow(Webhook[ConfigMap]):
        reads = (ConfigMap,)

        async def validate(self, request):
            asked.set()
            await asyncio.sleep(5)
            request.warn(f"there are {len(await request.client.list(ConfigMap, selector='a'))}")

    operator = kube.run(Slow())
    with ThreadPoolExecutor() as pool:
        created = pool.submit(kubectl.run, "create", "configmap", "a")
        kube.wait_until(asked.is_set)
        operator.stop()
    assert created.result().stderr == "Warning: there are 0\n"
