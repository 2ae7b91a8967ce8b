"""The providers of docs/cloud.md, with faults put between boto3 and moto's server."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from ctrlfwk.kinds import Secret
from tests.test_docs import MODULES

page = MODULES["cloud"]
CREATE_DATABASE, CREATE_POOL = "POST /cluster", "CreateUserPool"
each_create = pytest.mark.parametrize("create", [CREATE_DATABASE, CREATE_POOL], ids=["token", "mark"])


class Relay(BaseHTTPRequestHandler):
    """Passes each request on to moto, unless a fault is planted for its operation. A fault strikes once."""

    def relay(self):
        operation = self.headers.get("X-Amz-Target", f"{self.command} {self.path}").rpartition(".")[2]
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(operation)
        self.server.faults.pop(operation, lambda _: self.answer(self.forward()))(self)

    do_GET = do_POST = do_DELETE = relay

    def forward(self):
        return self.server.moto.request(self.command, self.path, headers=dict(self.headers), content=self.body)

    def answer(self, reply):
        self.send_response(reply.status_code)
        if error := reply.headers.get("X-Amzn-ErrorType"):
            self.send_header("X-Amzn-ErrorType", error)
        self.end_headers()
        self.wfile.write(reply.content)


lose_the_reply = Relay.forward


def refuse(code):
    reply = httpx.Response(400, headers={"X-Amzn-ErrorType": code}, json={"__type": code, "message": "Not today"})
    return lambda request: request.answer(reply)


@pytest.fixture
def _ctrlfwk_rbac():
    return True


@pytest.fixture(scope="module")
def moto_url(tmp_path_factory):
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", "0"]
    home = {"HOME": str(tmp_path_factory.mktemp("moto"))}
    with subprocess.Popen(command, env=home, stderr=subprocess.PIPE, text=True) as moto:
        try:
            url = next(line.split()[-1] for line in moto.stderr if "Running on" in line)
            threading.Thread(target=moto.stderr.read).start()  # A full pipe would stop it.
            yield url
        finally:
            moto.kill()


def account_at(url: str) -> Secret:
    return Secret(string_data=dict(zip(page.LOGIN, (url, "us-east-1", "made-up-id", "made-up-key"), strict=True)))


@pytest.fixture
def cloud(moto_url):
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server,
        httpx.Client(base_url=moto_url, trust_env=False) as server.moto,
    ):
        server.moto.post("/moto-api/reset").raise_for_status()
        server.faults, server.seen, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def account(cloud, kube):
    return kube.apply(account_at(cloud.url), "account")


@pytest.fixture
def shop(kube):
    kube.install(page.Shop)
    return kube.apply(page.Shop(spec=page.ShopSpec()), "demo")


def counts(account):
    """Of databases, and of pools."""
    pools = page.connect("cognito-idp", account).list_user_pools(MaxResults=60)["UserPools"]
    return len(page.connect("dsql", account).list_clusters()["clusters"]), len(pools)


@each_create
def test_a_lost_reply_gives_no_duplicate(cloud, kube, account, shop, create):
    cloud.faults[create] = lose_the_reply
    kube.run(page.ShopReconciler()).advance(30)
    kube.wait_for_ready(shop)
    assert not cloud.faults and counts(account) == (1, 1)
    # Two requests and one database also show that moto honours the token.
    assert cloud.seen.count(create) == (2 if create == CREATE_DATABASE else 1)


@each_create
def test_a_crash_in_create_gives_no_duplicate(cloud, kube, embedded, account, shop, create):
    command = [sys.executable, "-m", "ctrlfwk", "run", "--namespace", kube.namespace, page.__file__]
    cloud.faults[create] = lambda request: (request.forward(), first.kill())
    with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": str(embedded.kubeconfig)}) as first:
        try:
            first.wait(60)
        finally:
            first.kill()
    assert not cloud.faults
    kube.run(page.ShopReconciler())
    kube.wait_for_ready(shop)
    assert counts(account) == (1, 1)


def test_a_pool_whose_reply_was_lost_is_found_a_page_after_its_namesake(cloud, kube, account, shop, monkeypatch):
    monkeypatch.setattr(page.Pools, "page_size", 1)
    page.connect("cognito-idp", account).create_user_pool(PoolName=shop.name)
    cloud.faults[CREATE_POOL] = lose_the_reply
    kube.run(page.ShopReconciler()).advance(30)
    kube.wait_for_ready(shop)
    assert not cloud.faults and counts(account) == (1, 2)


def test_the_retries_that_the_page_turns_off_would_give_a_duplicate(cloud, account, monkeypatch):
    monkeypatch.setattr(page, "CONFIG", page.CONFIG.merge(page.Config(retries={"total_max_attempts": 2})))
    monkeypatch.setattr(page, "client", page.client.__wrapped__)
    cloud.faults[CREATE_POOL] = lose_the_reply
    page.Pools().create(None, page.OutsideRef("demo", connection=account), page.Pool(subject="Welcome"))
    assert counts(account) == (0, 2)


def test_throttling_pauses_the_calls(cloud, kube, account, shop):
    cloud.faults[CREATE_DATABASE] = refuse("ThrottlingException")
    operator = kube.run(page.ShopReconciler())
    kube.wait_for(shop, lambda now: "asked for a pause" in str(now.status))
    assert cloud.seen == [CREATE_DATABASE]
    operator.advance(5)
    kube.wait_for_ready(shop)
    assert counts(account) == (1, 1)


def test_a_refusal_shows_the_words_of_the_cloud(cloud, kube, account, shop):
    cloud.faults[CREATE_POOL] = refuse("InvalidParameterException")
    kube.run(page.ShopReconciler())
    assert "Not today" in kube.wait_for_condition(shop, status=False, reason="TerminalError").message


def test_a_secret_that_lacks_a_key_gets_no_client(kube, account, monkeypatch):
    monkeypatch.setattr(page, "client", lambda *_, **__: pytest.fail("boto3 would look for a login of its own."))
    with pytest.raises(ValueError, match="lacks aws_access_key_id"):
        page.connect("dsql", kube.patch(account, {"data": {"aws_access_key_id": None}}))


def test_a_client_reads_none_of_the_files_of_the_user(account, tmp_path, monkeypatch):
    (tmp_path / "broken").write_text("[no end")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_PROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "broken"))
    page.client.cache_clear()
    assert counts(account) == (0, 0)


def test_a_shop_gets_its_things_and_takes_them_along(kube, account):
    dsql, cognito = page.connect("dsql", account), page.connect("cognito-idp", account)
    operator = kube.run(page.ShopReconciler())
    shop = kube.wait_for_ready(kube.apply(page.Shop(spec=page.ShopSpec()), "demo"))
    (pool,) = cognito.list_user_pools(MaxResults=60)["UserPools"]
    assert len(dsql.list_clusters()["clusters"]) == 1

    cognito.delete_user_pool(UserPoolId=pool["Id"])
    operator.advance(300)
    (pool,) = cognito.list_user_pools(MaxResults=60)["UserPools"]
    shop = kube.wait_for_ready(kube.patch(shop, {"spec": {"subject": "Hello"}}))
    assert page.ShopReconciler.pools.describe(cognito, pool["Id"]).subject == "Hello"

    kube.delete(shop)
    kube.wait_until_gone(shop)
    assert dsql.list_clusters()["clusters"] == cognito.list_user_pools(MaxResults=60)["UserPools"] == []
