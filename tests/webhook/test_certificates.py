import asyncio
import base64
from datetime import UTC, datetime, timedelta

import pytest

from ctrlfwk import Manager, Settings, UsageError, Webhook
from ctrlfwk._client.api import APPLY
from ctrlfwk._manager import webhooks
from ctrlfwk._webhook.tls import authority, files
from ctrlfwk._webhook.tls.authority import LIFETIME, Authorities, Authority, choose_signer, renew
from ctrlfwk.kinds import ConfigMap, Secret, ValidatingWebhookConfiguration
from tests.support.routes import GROUP, AlphaToBeta, BetaToV1
from tests.support.webhook_port import WebhookPort, free_port, own_authority

NOW = datetime.now(UTC)


class Rules(Webhook[ConfigMap]):
    pass


def after(**time):
    return NOW + timedelta(**time)


def configuration(kube):
    return kube.get(ValidatingWebhookConfiguration, f"it.{kube.namespace}.ctrlfwk.com")


def bundle(kube):
    return base64.b64decode(configuration(kube).to_wire()["webhooks"][0]["clientConfig"]["caBundle"]).decode()


def test_a_new_authority_is_trusted_before_it_signs_and_the_old_one_until_nobody_uses_it():
    old = Authority.create(NOW - LIFETIME * 0.7)
    assert renew(Authorities(old), old, NOW - LIFETIME * 0.1) == Authorities(old)
    both = renew(Authorities(old), old, NOW)
    assert both.previous == old != both.current
    assert choose_signer(both, old, after(seconds=5), is_trusted=True) == old
    assert choose_signer(both, old, after(hours=1), is_trusted=False) == old
    assert choose_signer(both, None, after(minutes=1), is_trusted=True) == both.current
    assert renew(both, both.current, after(minutes=5)) == renew(both, old, after(hours=1)) == both
    assert renew(both, both.current, after(hours=1)) == Authorities(both.current)


def test_an_authority_that_ran_out_while_the_operator_was_down_is_replaced_at_once():
    renewed = renew(Authorities(Authority.create(NOW - LIFETIME * 2)), None, NOW)
    assert renewed.previous is None and choose_signer(renewed, None, NOW, is_trusted=False) == renewed.current


async def test_replicas_that_start_together_agree_on_one_authority(kube, embedded):
    ports = [free_port() for _ in range(4)]

    async def replica(port, started):
        given = {"leader_election_namespace": kube.namespace, "webhook_bind_address": f"127.0.0.1:{port}"}
        async with Manager(Rules(), settings=Settings(kubeconfig=embedded.kubeconfig, **given)):
            await started.wait()
            trusted = await asyncio.to_thread(own_authority, kube, "rules")
            connection = await asyncio.to_thread(WebhookPort(port, trusted, f"a.{kube.namespace}.svc").connect)
            connection.close()

    started = asyncio.Barrier(len(ports))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(webhooks.Server, "leave", lambda _: None)
        await asyncio.gather(*(replica(port, started) for port in ports))
    assert sum("Made a new authority" in line for line in kube.log) == 1


def test_a_rotation_under_steady_traffic_fails_no_request_and_a_wrong_bundle_is_put_right(kube, monkeypatch):
    monkeypatch.setattr(webhooks, "_CHECK_SECONDS", 0.2)
    monkeypatch.setattr(authority, "_SETTLING", timedelta(seconds=1.5))
    monkeypatch.setattr(authority, "_OVERLAP", timedelta(seconds=3))
    parts, number = (Rules(), AlphaToBeta(), BetaToV1()), free_port()
    kube.run(*parts, leader_election_id="it", webhook_url=f"https://127.0.0.1:{number}")
    first, secret = bundle(kube), kube.get(Secret, "it-webhook-ca")
    route = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Route", "spec": {"host": "a.example"}}
    config_map, sent = {"apiVersion": "v1", "kind": "ConfigMap"}, []

    def write():
        """With no retry, and each time on a new connection too, as an API server that has just started would."""
        # An apply, not a POST: the server holds that for 2 s while a CRD is new, and fails it if the CRD changes then.
        options = {"params": {"dryRun": "All", "fieldManager": "test"}, "content_type": APPLY, "retry": False}
        for root, plural, body in [("/api/v1", "configmaps", config_map), (f"/apis/{GROUP}/v1alpha1", "routes", route)]:
            path, named = f"{root}/namespaces/{kube.namespace}/{plural}/a", body | {"metadata": {"name": "a"}}
            sent.append(kube._cluster.call(kube._cluster.api.request("PATCH", path, body=named, **options)))
        WebhookPort(number, seen := bundle(kube)).connect().close()
        return seen

    kube.delete(secret)
    assert first in kube.wait_until(lambda: (seen := write()) != first and seen)
    last = kube.wait_until(lambda: first not in (seen := write()) and seen)
    assert last == own_authority(kube, "it") == write() and len(sent) > 10

    wrong = configuration(kube).to_wire()["webhooks"]
    wrong[0]["clientConfig"]["caBundle"] = base64.b64encode(first.encode()).decode()
    kube.patch(configuration(kube), {"webhooks": wrong})
    kube.wait_until(lambda: bundle(kube) == last)
    key = secret.text("ca.key").splitlines()[1]
    assert not [line for line in kube.log if key in line or "PRIVATE" in line]


def put_certificate(folder, signer):
    for name, pem in zip(
        ("tls.crt", "tls.key", "ca.crt"), (*signer.issue("127.0.0.1"), signer.to_pem()[0]), strict=True
    ):
        (folder / name).write_bytes(pem)


def test_files_are_served_and_reread_and_a_bad_pair_leaves_the_good_one_in_use(kube, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_POLL_SECONDS", 0.02)
    old, new, number = Authority.create(NOW), Authority.create(NOW), free_port()
    settings = {"leader_election_id": "it", "webhook_url": f"https://127.0.0.1:{number}", "webhook_cert_dir": tmp_path}
    with pytest.raises(UsageError, match=r"Cannot load tls\.crt and tls\.key .*No such file"):
        kube.run(Rules(), **settings)

    put_certificate(tmp_path, old)
    kube.run(Rules(), **settings)
    kube.apply(ConfigMap(), "admitted")
    assert kube.list(Secret) == []
    (tmp_path / "tls.crt").write_bytes(new.issue("127.0.0.1")[0])
    kube.wait_until(lambda: any("The earlier certificate stays in use" in line for line in kube.log))
    WebhookPort(number, old.to_pem()[0].decode()).connect().close()

    put_certificate(tmp_path, new)
    kube.wait_until(lambda: any("Serving the new certificate" in line for line in kube.log))
    WebhookPort(number, new.to_pem()[0].decode()).connect().close()
