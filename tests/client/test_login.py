"""Kubeconfigs as people have them, and credentials that rotate. The real server says who we turned out to be."""

import asyncio
import base64
import json
import os
import socket
import ssl
import tempfile
import traceback
import uuid
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import kr8s.asyncio
import psutil
import pytest
import uvloop
import yaml
from loguru import logger

from ctrlfwk._client.api import connect
from ctrlfwk._client.auth import exec_plugin, kubeconfig
from ctrlfwk._client.auth import login as login_module
from ctrlfwk._client.auth.address import proxy_url, server_url
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.fence import Fenced, fence, planning
from ctrlfwk._model.errors import UsageError
from tests.support.gateways import certify, connect_proxy, serving, tls_front

SECRET = "hunter2-hunter2"
V1 = "client.authentication.k8s.io/v1"


class Clock:
    """Stands in for the `time` module, and moves only when told to."""

    def __init__(self):
        self.start, self.passed = datetime.now(UTC), 0

    def monotonic(self):
        return self.passed

    def time(self):
        return self.start.timestamp() + self.passed

    def stamp(self, seconds):
        return (self.start + timedelta(seconds=self.passed + seconds)).isoformat()


@pytest.fixture(autouse=True)
def home(embedded, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("KUBERNETES_") or name == "KUBECONFIG" or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "serviceaccount")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(login_module, "time", clock := Clock())
    monkeypatch.setattr(login_module, "PATIENCE_SECONDS", 60)
    return clock


@pytest.fixture
def warnings():
    messages = []
    sink = logger.add(lambda line: messages.append(line.record["message"]), level="WARNING")
    yield messages
    logger.remove(sink)


@pytest.fixture
def write(embedded, tmp_path):
    def write(user=None, cluster=None, top=None, at="config"):
        cluster = {"server": embedded.server, "certificate-authority": str(embedded.ca_file), **(cluster or {})}
        config = {
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": embedded.token} if user is None else user}],
        }
        (path := tmp_path / at).parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(config | (top or {})))
        return path

    return write


@pytest.fixture
def client_pair(embedded):
    authority = embedded.ca_file.read_bytes(), embedded.ca_file.with_suffix(".key").read_bytes()
    return lambda name: certify(name, authority)


@pytest.fixture
async def account(embedded):
    """A new service account's user name and token."""
    name, path = f"login-{uuid.uuid4().hex[:8]}", "/api/v1/namespaces/default/serviceaccounts"
    async with session(embedded.kubeconfig) as api:
        await api.request("POST", path, body={"metadata": {"name": name}})
        reply = await api.request("POST", f"{path}/{name}/token", body={})
    return f"system:serviceaccount:default:{name}", reply["status"]["token"]


class Plugin:
    """A script that notes each run, runs `before`, and prints what it was told to."""

    def __init__(self, folder):
        self.folder = folder
        self.user = {"exec": {"apiVersion": V1, "command": "./plugin", "args": None, "env": None}}

    def gives(self, before="", **status):
        reply = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status})
        script = f'#!/bin/sh\ncd "{self.folder}"\necho "$KUBERNETES_EXEC_INFO" >>runs\n{before}\n'
        (self.folder / "plugin").write_text(f"{script}cat <<'END'\n{reply}\nEND\n")
        (self.folder / "plugin").chmod(0o700)

    @property
    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]

    async def child(self):
        path = self.folder / "child"
        async with asyncio.timeout(60):
            while not (path.exists() and path.read_text()):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return psutil.Process(int(path.read_text()))


HANG = "sleep 600 & echo $! >child; wait"


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@asynccontextmanager
async def session(path=None, context=None):
    login = Login(path, context)
    try:
        async with connect(login) as api:
            yield api
    finally:
        await login.close()


async def who(api):
    reply = await api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={}, retry=False)
    return reply["status"]["userInfo"]["username"]


async def who_in_kr8s(api):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    async with api.call_api("POST", review["apiVersion"], url="selfsubjectreviews", json=review) as reply:
        return reply.json()["status"]["userInfo"]["username"]


async def user_of(path=None, context=None):
    """Who we are, on which both our own client and kr8s must agree."""
    async with session(path, context) as api:
        name = await who(api)
        assert await who_in_kr8s(await api.login.kr8s_api()) == name
        return name


async def refusal(path=None, context=None):
    with pytest.raises(UsageError) as caught:
        await Login(path, context).credentials()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def b64(data):
    return base64.b64encode(data).decode()


def trusting(pem, **more):
    return {"certificate-authority": None, "certificate-authority-data": pem and b64(pem), **more}


async def test_several_files_merge_as_in_kubectl(embedded, write, tmp_path, monkeypatch, account):
    (tmp_path / "empty").touch()
    context = {"name": "here", "context": {"cluster": "c", "user": "u", "namespace": "first"}}
    paths = [
        tmp_path / "absent",
        "",
        tmp_path / "empty",
        write({"token": account[1]}, top={"current-context": "", "clusters": None, "contexts": []}, at="users"),
        write(top={"contexts": [context]}, at="main"),
        write(cluster={"server": "https://127.0.0.1:1"}, top={"current-context": "other"}, at="late"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    async with session() as api:
        assert (await who(api), api.login.namespace) == (account[0], "first")
    command = ["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"]
    kubectl = await asyncio.create_subprocess_exec(embedded.kubectl, *command, stdout=asyncio.subprocess.PIPE)
    assert (await kubectl.communicate())[0].decode() == account[0]


async def test_paths_are_relative_to_the_file_that_names_them(embedded, write, tmp_path, monkeypatch, client_pair):
    users = write({"client-certificate": "crt", "client-key": "key"}, top={"clusters": []}, at="a/config")
    clusters = write(cluster={"certificate-authority": "crt"}, at="b/config")
    for name, content in zip(("crt", "key"), client_pair("alice"), strict=True):
        (tmp_path / "a" / name).write_bytes(content)
        (tmp_path / "elsewhere" / name).write_text("a decoy in the current folder")
    (tmp_path / "b/crt").write_bytes(embedded.ca_file.read_bytes())
    monkeypatch.setenv("KUBECONFIG", f"../{users.relative_to(tmp_path)}{os.pathsep}{clusters}")
    assert await user_of() == "alice"


@pytest.mark.parametrize("has_memfd", [True, False])
async def test_an_embedded_key_is_left_in_no_file(embedded, write, tmp_path, monkeypatch, client_pair, has_memfd):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    certificate, key = client_pair("alice")
    user = {"client-certificate-data": base64.encodebytes(certificate).decode(), "client-key-data": b64(key)}
    assert await user_of(write(user, trusting(embedded.ca_file.read_bytes()))) == "alice"
    assert list((tmp_path / "tmp").iterdir()) == []


async def test_a_context_can_be_chosen_and_other_entries_may_be_broken(write):
    contexts = [
        {"name": "here", "context": {"cluster": ["broken"]}},
        {"name": "2026-01-01", "context": {"cluster": "c", "user": "u", "namespace": "chosen"}},
    ]
    write(top={"contexts": contexts}, at=".kube/config")
    async with session(context="2026-01-01") as api:
        assert (await who(api), api.login.namespace) == ("admin", "chosen")


@pytest.fixture
def pod(embedded, tmp_path, monkeypatch):
    (folder := tmp_path / "serviceaccount").mkdir()
    (folder / "token").write_text(embedded.token)
    (folder / "ca.crt").write_bytes(embedded.ca_file.read_bytes())
    (folder / "namespace").write_text("operators\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", embedded.server.rpartition(":")[2])
    return folder


async def test_a_pod_logs_in_as_its_service_account_and_follows_its_token(pod, clock, account):
    async with session() as api:
        assert (await who(api), api.login.namespace) == ("admin", "operators")
        kr8s_api, first = await api.login.kr8s_api(), await api.login.credentials()
        assert (await who_in_kr8s(kr8s_api), kr8s_api.namespace) == ("admin", "operators")
        clock.passed += 60
        assert await api.login.credentials() is first
        (pod / "token").write_text(account[1] + "\n")
        clock.passed += 60
        assert await who_in_kr8s(kr8s_api) == await who(api) == account[0]
        assert (await api.login.credentials()).ssl is first.ssl
        assert account[1] not in repr(await api.login.credentials())


async def test_what_was_asked_for_never_falls_back_to_another_cluster(pod, write, tmp_path, monkeypatch):
    assert "no kubeconfig" in await refusal(context="there")
    write(at=".kube/config")
    (tmp_path / "empty").touch()
    assert "no current-context" in await refusal(tmp_path / "empty")
    assert "No such file" in await refusal(tmp_path / "absent")
    assert 'no context "there"' in await refusal(context="there")
    assert "no current-context" in await refusal(write(top={"current-context": ""}))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    assert "No file in KUBECONFIG exists" in await refusal()


async def test_having_no_cluster_at_all_says_what_to_do(monkeypatch):
    assert "Pass --kubeconfig" in await refusal()
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert "automountServiceAccountToken" in await refusal()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user": {"token": SECRET, "as": "bob"}}, "`as` is not supported"),
        ({"user": {"as-groups": [SECRET]}}, "`as-groups` is not supported"),
        ({"user": {"username": "bob", "password": SECRET}}, "`username` is not supported"),
        ({"user": {"auth-provider": {"name": "gcp", "config": {"access-token": SECRET}}}}, "exec plugin instead"),
        ({"user": {"token": [SECRET]}}, "token: Input should be a valid string"),
        ({"user": {"token": f"{SECRET}\n{SECRET}"}}, "line break"),
        ({"user": {"token": f"Bearer {SECRET}"}}, "a space"),
        ({"top": {"current-context": "here\t"}}, r'no context "here\\t"'),
        ({"user": {"tokenFile": SECRET}}, "`tokenFile` names: No such file"),
        ({"user": {"client-key": SECRET * 100}}, "`client-key` names"),
        ({"user": {"client-key-data": SECRET}}, "client-key-data: .*base64"),
        ({"user": {"client-key-data": b64(SECRET.encode())}}, "only one is given"),
        ({"user": {"client-key-data": "AAAA", "client-certificate-data": "AAAA"}}, "not usable PEM"),
        ({"user": {"client-key-data": b64(b"ENCRYPTED PRIVATE KEY"), "client-certificate-data": "AAAA"}}, "passphrase"),
        ({"user": {"exec": {"apiVersion": f"{V1}alpha1", "command": "true"}}}, "exec.apiVersion"),
        ({"user": {"exec": {"apiVersion": V1, "command": "true", "interactiveMode": "Always"}}}, "terminal"),
        ({"user": {"exec": {"apiVersion": V1, "command": f"./gone {SECRET}", "installHint": "Get it"}}}, "Get it"),
        ({"user": {"exec": {"apiVersion": V1, "command": "./config"}}}, "Permission denied"),
        ({"user": {"exec": {"apiVersion": V1, "command": "false", "args": [SECRET]}}}, "exit code 1"),
        ({"user": {"exec": {"apiVersion": V1, "command": "echo", "args": [SECRET]}}}, "did not print"),
        ({"user": SECRET}, 'user "u" .* is invalid'),
        ({"cluster": {"server": None}}, "server: Field required"),
        ({"cluster": {"server": f"https://bob:{SECRET}@127.0.0.1"}}, "`server` must be a URL"),
        ({"cluster": {"server": "https://::1:6443"}}, "`server` must be a URL"),
        ({"cluster": {"server": "http://cluster.invalid"}}, "expose the token"),
        ({"cluster": {"proxy-url": f"socks5://bob:{SECRET}@127.0.0.1:1"}}, "SOCKS"),
        ({"cluster": {"insecure-skip-tls-verify": True}}, "contradict"),
        ({"cluster": trusting(SECRET.encode())}, "authority is not usable PEM"),
        ({"top": {"users": []}}, 'no user "u"'),
        ({"top": {"users": {"u": SECRET}}}, "must be a list"),
        ({"top": {"users": [{"name": "u", "user": {"token": token}} for token in "ab"]}}, "more than once"),
    ],
)
async def test_a_bad_kubeconfig_is_refused_without_being_quoted(write, change, message):
    path = write(**change)
    with pytest.raises(UsageError, match=message):
        await Login(path).credentials()
    assert str(path) in await refusal(path)


@pytest.mark.parametrize("text", [f'token: "{SECRET}', SECRET, f"token: !!int {SECRET}", f"a: *{SECRET}", "\xff\0"])
async def test_a_file_that_is_no_kubeconfig_is_refused_without_being_quoted(tmp_path, text):
    (tmp_path / "config").write_bytes(text.encode("latin-1"))
    assert str(tmp_path / "config") in await refusal(tmp_path / "config")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_kubeconfig_saved_on_windows_is_read(write, encoding):
    path = write()
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert await user_of(path) == "admin"


@pytest.mark.parametrize(
    "cluster",
    [{"server": "https://api..invalid"}, {"proxy-url": "http://.invalid:3128"}, {"tls-server-name": ".invalid"}],
)
async def test_a_host_name_with_an_empty_label_is_a_failure_to_connect(write, cluster):
    with pytest.raises(ApiError, match=r"cannot connect to .*empty"):
        await user_of(write(cluster=cluster))


async def test_an_oidc_token_is_used(embedded, write):
    assert await user_of(write({"auth-provider": {"name": "oidc", "config": {"id-token": embedded.token}}})) == "admin"


async def test_a_refused_token_is_reread_at_once(embedded, write, tmp_path, clock):
    (tmp_path / "token").write_text("revoked")
    async with session(write({"tokenFile": "token", "token": "outranked"})) as api:
        (tmp_path / "token").write_text(embedded.token)
        assert await who_in_kr8s(await api.login.kr8s_api()) == "admin"


async def test_a_token_file_that_is_being_rewritten_costs_one_warning(embedded, write, tmp_path, clock, warnings):
    (tmp_path / "token").write_text(embedded.token)
    async with session(write({"tokenFile": "token"})) as api:
        (tmp_path / "token").write_text("")
        for _ in range(3):
            clock.passed += 60
            assert await who(api) == "admin"
    assert len(warnings) == 1 and "is empty" in warnings[0]


async def test_a_rotated_certificate_is_picked_up_but_never_half_of_one(write, tmp_path, clock, client_pair):
    def rotate(**files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        clock.passed += 60

    alice, bob = client_pair("alice"), client_pair("bob")
    rotate(crt=alice[0], key=alice[1])
    async with session(write({"client-certificate": "crt", "client-key": "key"})) as api:
        kr8s_api = await api.login.kr8s_api()
        rotate(crt=bob[0])
        assert await who(api) == await who_in_kr8s(kr8s_api) == "alice"
        rotate(key=bob[1])
        assert await who(api) == await who_in_kr8s(kr8s_api) == "bob"


async def test_a_rewritten_kubeconfig_renews_the_token_but_never_changes_the_cluster(write, clock, account):
    async with session(write()) as api:
        write({"token": account[1]}, top={"current-context": "other"})
        clock.passed += 60
        assert await who(api) == account[0]
        write(cluster={"server": "https://127.0.0.1:1"})
        clock.passed += 60
        assert await who(api) == account[0]


async def test_a_plugin_with_null_args_and_env_runs_once(embedded, write, plugin, clock):
    plugin.gives(token=embedded.token)
    login = Login(write(plugin.user))
    first, *others = await asyncio.gather(*(login.credentials() for _ in range(20)))
    clock.passed += 3600
    assert all(other is first for other in [*others, await login.credentials()])
    assert plugin.runs == [{"apiVersion": V1, "kind": "ExecCredential", "spec": {"interactive": False}}]


async def test_a_plugin_gets_its_args_env_and_cluster_and_may_give_a_certificate(embedded, write, plugin, client_pair):
    certificate, key = (pem.decode() for pem in client_pair("alice"))
    plugin.gives('[ "$1 $B" = "a b" ] || exit 1', clientCertificateData=certificate, clientKeyData=key)
    plugin.user["exec"] |= {"args": ["a"], "env": [{"name": "B", "value": "b"}], "provideClusterInfo": True}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]
    assert await user_of(write(plugin.user, {"extensions": extensions})) == "alice"
    assert plugin.runs[0]["spec"]["cluster"] == {
        "server": embedded.server,
        "certificate-authority-data": b64(embedded.ca_file.read_bytes()),
        "config": {"audience": "x"},
    }


@pytest.mark.parametrize(
    ("status", "message"),
    [({}, "neither a token"), ({"token": SECRET, "expirationTimestamp": SECRET}, "expirationTimestamp")],
)
async def test_a_plugins_bad_reply_is_refused_without_being_quoted(write, plugin, status, message):
    plugin.gives(**status)
    assert message in await refusal(write(plugin.user))


async def test_a_plugins_token_is_renewed_before_it_expires_once_for_all(embedded, write, plugin, clock, account):
    plugin.gives(token=embedded.token, expirationTimestamp=clock.stamp(600))
    async with session(write(plugin.user)) as api:
        plugin.gives(token=account[1], expirationTimestamp=clock.stamp(1200))
        clock.passed += 530
        assert await who(api) == "admin"
        clock.passed += 20
        assert set(await asyncio.gather(*(who(api) for _ in range(10)))) == {account[0]}
    assert len(plugin.runs) == 2


async def test_many_refusals_cause_one_run_of_the_plugin(embedded, write, plugin, clock):
    plugin.gives(token="revoked")
    async with session(write(plugin.user)) as api:
        plugin.gives(token=embedded.token)
        assert set(await asyncio.gather(*(who(api) for _ in range(10)))) == {"admin"}
    assert len(plugin.runs) == 2


async def test_a_failing_plugin_matters_only_once_the_token_has_expired(embedded, write, plugin, clock):
    plugin.gives(token=embedded.token, expirationTimestamp=clock.stamp(600))
    async with session(write(plugin.user)) as api:
        plugin.gives("exit 3")
        clock.passed += 590
        assert await who(api) == await who(api) == "admin"
        clock.passed += 20
        for _ in range(5):
            with pytest.raises(UsageError, match="exit code 3"):
                await api.login.credentials()
        assert len(plugin.runs) == 3
        plugin.gives(token=embedded.token)
        clock.passed += 20
        assert await who(api) == "admin"


async def test_a_hanging_renewal_stalls_no_request_and_ends_on_close(embedded, write, plugin, clock, monkeypatch):
    monkeypatch.setattr(login_module, "PATIENCE_SECONDS", 0.01)
    plugin.gives(token=embedded.token, expirationTimestamp=clock.stamp(600))
    async with session(write(plugin.user)) as api:
        plugin.gives(HANG)
        clock.passed += 590
        assert await who(api) == "admin"
        child = await plugin.child()
    assert await asyncio.to_thread(has_ended, child)


def has_ended(process):
    for _ in range(3000):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            process.wait(0.01)
        except psutil.TimeoutExpired:
            pass
        except psutil.NoSuchProcess:
            return True
    return False


async def test_a_plugin_that_hangs_is_given_up_on(write, plugin, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIMEOUT_SECONDS", 0.1)
    plugin.gives(HANG)
    assert "did not finish within" in await refusal(write(plugin.user))


async def test_a_cancelled_caller_does_not_end_the_renewal_for_others(embedded, write, plugin):
    plugin.gives("echo $$ >child; until [ -e go ]; do sleep 0.01; done", token=embedded.token)
    login = Login(write(plugin.user))
    impatient, patient = (asyncio.create_task(login.credentials()) for _ in range(2))
    await plugin.child()
    impatient.cancel()
    (plugin.folder / "go").touch()
    assert (await patient).token == embedded.token and len(plugin.runs) == 1


async def test_a_proxy_carries_the_traffic_and_never_sees_the_token(embedded, write):
    async with connect_proxy(embedded) as (address, heads):
        cluster = {"server": "https://localhost:1", "proxy-url": f"http://bob:pw@{address}"}
        assert await user_of(write(cluster=cluster)) == "admin"
    assert len(heads) == 2
    for head in heads:
        assert head.startswith("CONNECT localhost:1 ") and b64(b"bob:pw") in head and embedded.token not in head


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.0 200 Connection established\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nOK",
    ],
)
async def test_a_tunnel_is_used_whatever_the_proxy_says_of_its_length(embedded, write, answer):
    async with connect_proxy(embedded, answer) as (address, _):
        assert await user_of(write(cluster={"proxy-url": f"http://{address}"})) == "admin"


async def test_a_proxy_may_speak_tls_itself(embedded, write, tmp_path):
    authority = embedded.ca_file.read_bytes(), embedded.ca_file.with_suffix(".key").read_bytes()
    tls = serving(certify("proxy", authority, hosts=["127.0.0.1"]), tmp_path)
    async with connect_proxy(embedded, tls=tls) as (address, heads):
        assert await user_of(write(cluster={"proxy-url": f"https://{address}"})) == "admin"
    assert heads


async def test_a_proxys_wrong_certificate_is_not_blamed_on_the_server(embedded, write, tmp_path):
    async with connect_proxy(embedded, tls=serving(certify("proxy"), tmp_path)) as (address, _):
        with pytest.raises(ApiError, match=f"certificate.* proxy {address}"):
            await user_of(write(cluster={"proxy-url": f"https://{address}"}))


async def test_a_proxys_refusal_is_told_without_its_password(embedded, write):
    async with connect_proxy(embedded, b"HTTP/1.1 407 Who?\r\nContent-Length: 0\r\n\r\n") as (address, _):
        with pytest.raises(ApiError, match=f"through the proxy {address}: it opened no tunnel.*407") as caught:
            await user_of(write(cluster={"proxy-url": f"http://bob:{SECRET}@{address}"}))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_the_host_program_may_run_uvloop(embedded, write):
    async def users():
        async with connect_proxy(embedded) as (address, _):
            by_name = {"server": embedded.server.replace("127.0.0.1", "localhost")}
            return [await user_of(write(cluster=each)) for each in ({}, by_name, {"proxy-url": f"http://{address}"})]

    assert uvloop.run(users()) == ["admin"] * 3


async def test_tls_server_name_holds_through_a_proxy(embedded, write):
    async with connect_proxy(embedded) as (address, _):
        cluster = {"server": "https://127.0.0.2:1", "proxy-url": f"http://{address}"}
        with pytest.raises(ApiError, match="certificate is refused"):
            await user_of(write(cluster=cluster))
        for name in ("kubernetes.default.svc", "kubernetes.default.svc."):
            assert await user_of(write(cluster=cluster | {"tls-server-name": name})) == "admin"


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.example.invalid", "other.invalid,192.0.2.0/24", True),
        ("api.example.invalid", ".example.invalid", False),
        ("api.example.invalid", "*.example.invalid", False),
        ("192.0.2.1", "localhost, 192.0.2.0/24", False),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_environments_proxy_is_chosen_as_in_kubectl(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    cluster = kubeconfig.Cluster.model_validate({"server": server})
    assert proxy_url(cluster, server_url(cluster)) == ("http://127.0.0.1:1" if proxied else None)


async def test_a_server_may_have_a_path_and_another_name(embedded, write, tmp_path):
    authority = certify("authority", authority=True)
    pair = certify("front", authority, hosts=["api.internal"])
    async with tls_front(embedded, tmp_path, pair, prefix="/k8s/clusters/c-1") as url:
        with pytest.raises(ApiError, match="certificate is refused"):
            await user_of(write(cluster=trusting(authority[0], server=url)))
        cluster = trusting(authority[0], server=f"{url}/") | {"tls-server-name": "api.internal"}
        assert await user_of(write(cluster=cluster)) == "admin"


async def test_a_server_may_be_on_ipv6(embedded, write, tmp_path, pod, monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address here")
    pair = certify("front", authority=True, hosts=["::1"])
    async with tls_front(embedded, tmp_path, pair, host="::1") as url:
        assert await user_of(write(cluster=trusting(pair[0], server=url))) == "admin"
        (pod / "ca.crt").write_bytes(pair[0])
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", url.rpartition(":")[2])
        assert await user_of() == "admin"


async def test_a_sloppy_certificate_is_accepted_but_a_wrong_authority_is_not(embedded, write, tmp_path, monkeypatch):
    root = certify("root", authority=True)
    intermediate = certify("intermediate", root, authority=True)
    async with tls_front(embedded, tmp_path, certify("front", intermediate, hosts=["127.0.0.1"])) as url:
        path = write(cluster=trusting(intermediate[0], server=url))
        assert await user_of(path) == "admin"
        async with session(path) as api:
            (await api.login.credentials()).ssl.verify_flags |= ssl.VERIFY_X509_STRICT  # Python 3.13's default.
            with pytest.raises(ApiError, match="certificate is refused"):
                await who(api)
        for wrong in (certify("intermediate", authority=True)[0], None):
            with pytest.raises(ApiError, match="certificate is refused"):
                await user_of(write(cluster=trusting(wrong, server=url)))
        assert await user_of(write(cluster=trusting(None, server=url) | {"insecure-skip-tls-verify": True})) == "admin"


async def test_a_client_certificate_that_is_refused_after_the_handshake_is_told(write, tmp_path, client_pair):
    authority = certify("authority", authority=True)
    tls = serving(certify("front", authority, hosts=["127.0.0.1"]), tmp_path)
    tls.verify_mode, tls.minimum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_3

    def refuse():  # asyncio's server would send no alert.
        with listener.accept()[0] as line, tls.wrap_socket(line.dup(), True, False) as secure:
            with pytest.raises(ssl.SSLError):
                secure.do_handshake()
            with suppress(OSError):
                while line.recv(4096):
                    pass

    certificate, key = map(b64, client_pair("stranger"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        cluster = trusting(authority[0], server=f"https://127.0.0.1:{listener.getsockname()[1]}")
        async with session(write({"client-certificate-data": certificate, "client-key-data": key}, cluster)) as api:
            _, error = await asyncio.gather(asyncio.to_thread(refuse), who(api), return_exceptions=True)
    assert isinstance(error, ApiError) and "UNKNOWN_CA" in error.message


async def test_with_no_authority_the_systems_are_trusted(embedded, write, monkeypatch, client_pair):
    monkeypatch.setenv("SSL_CERT_FILE", str(embedded.ca_file))
    certificate, key = map(b64, client_pair("alice"))
    user = {"client-certificate-data": certificate, "client-key-data": key}
    assert await user_of(write(user, trusting(None))) == "alice"


async def test_the_kr8s_api_stays_out_of_kr8ss_cache(write, account, monkeypatch):
    async with session(write({"token": account[1]})) as api:
        ours = await api.login.kr8s_api()
        assert ours is await api.login.kr8s_api()
        assert all(ours is not other for cache in kr8s.asyncio.Api._instances.values() for other in cache.values())
        with pytest.raises(kr8s.ServerError, match="forbidden"):
            await anext(ours.get("secrets"))
        assert await who_in_kr8s(ours) == account[0]


async def test_the_kr8s_api_reads_but_does_not_write_behind_a_closed_fence(write):
    async with session(write()) as api:
        ours = await api.login.kr8s_api()
        token = fence.set(lambda: False)
        try:
            namespace = await kr8s.asyncio.objects.Namespace.get("default", api=ours)
            with pytest.raises(Fenced):
                await namespace.label(fenced="no")
        finally:
            fence.reset(token)


async def test_the_kr8s_api_reads_but_does_not_write_in_a_plan(write):
    async with session(write()) as api:
        ours = await api.login.kr8s_api()
        with planning():
            namespace = await kr8s.asyncio.objects.Namespace.get("default", api=ours)
            with pytest.raises(UsageError, match="A plan refuses"):
                await namespace.label(planned="no")


async def test_the_kr8s_api_opens_websockets_as_exec_needs(embedded, write):
    async with session(write()) as api:
        ours = await api.login.kr8s_api()
        watch = {"params": {"watch": "true", "resourceVersion": "0"}, "headers": {"Origin": embedded.server}}
        async with ours.open_websocket(url="namespaces", **watch) as stream:
            assert (await stream.receive_json())["object"]["kind"] == "Namespace"
