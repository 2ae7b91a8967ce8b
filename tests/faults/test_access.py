"""Credentials run out, and permissions are missing, under a running operator."""

import json
import sys

import pytest

from ctrlfwk import DependencyBuilder
from ctrlfwk._runtime.cache import informer
from ctrlfwk.kinds import Secret
from samples.widget import Config, WidgetReconciler
from tests.support.scenes import credentials, logged, ready_widget, wait_for_username, widget

ALL = ["get", "list", "watch", "patch", "create", "delete"]


def new_token(kube):
    path = f"/api/v1/namespaces/{kube.namespace}/serviceaccounts/operator/token"
    return kube._cluster.call(kube._cluster.cache.api.request("POST", path, body={"spec": {}}))["status"]["token"]


def grant(kube, **verbs):
    """A Role, and nothing across the cluster."""
    rules = [
        {"apiGroups": ["samples.ctrlfwk.com"], "resources": ["widgets"], "verbs": verbs.get("widgets", ALL)},
        {"apiGroups": ["samples.ctrlfwk.com"], "resources": ["widgets/status"], "verbs": ["patch"]},
        {"apiGroups": ["samples.ctrlfwk.com"], "resources": ["widgets/finalizers"], "verbs": ["update"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]},
        *(
            {"apiGroups": [""], "resources": [each], "verbs": verbs.get(each, ALL)}
            for each in ("secrets", "configmaps")
        ),
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
    ]
    kube.apply_yaml(f"""
        apiVersion: v1
        kind: ServiceAccount
        metadata: {{name: operator}}
        ---
        apiVersion: rbac.authorization.k8s.io/v1
        kind: Role
        metadata: {{name: operator}}
        rules: {json.dumps(rules)}
        ---
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {{name: operator}}
        roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}}
        subjects: [{{kind: ServiceAccount, name: operator, namespace: {kube.namespace}}}]
        """)


def run_as_account(proxy, kube, **settings):
    return kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig_for({"token": new_token(kube)}), **settings)


@pytest.fixture(autouse=True)
def quick(quick_reconnect, monkeypatch):
    monkeypatch.setattr(informer, "_RETRY_FOR_READERS", 0.1)


def test_a_rotated_token_file_is_picked_up_when_the_old_token_is_refused(proxy, kube, tmp_path):
    grant(kube)
    old, new, file = new_token(kube), new_token(kube), tmp_path / "token"
    file.write_text(old)
    kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig_for({"tokenFile": str(file)}), leader_elect=True)
    ready_widget(kube)

    file.write_text(new)
    refused = proxy.answer(old, 401)
    proxy.cut()
    kube.apply(credentials("grace"), "credentials")
    wait_for_username(kube, "grace")
    assert refused.hits and proxy.seen(f"^PATCH .*/configmaps/.* {new}")
    assert not logged(kube, old) and not logged(kube, new) and not logged(kube, "(401)")


PLUGIN = """
import datetime, json, pathlib, sys
expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)
status = {"token": pathlib.Path(sys.argv[1]).read_text(), "expirationTimestamp": f"{expiry:%Y-%m-%dT%H:%M:%S}Z"}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def test_an_exec_credential_is_renewed_when_it_expires_though_nothing_refused_it(proxy, kube, tmp_path):
    grant(kube)
    old, new, file = new_token(kube), new_token(kube), tmp_path / "token"
    file.write_text(old)
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-Ic", PLUGIN, str(file)],
        "interactiveMode": "Never",
    }
    kube.run(WidgetReconciler(), kubeconfig=proxy.kubeconfig_for({"exec": plugin}), leader_elect=True)
    ready_widget(kube)

    (tmp_path / "next").write_text(new)
    (tmp_path / "next").replace(file)
    kube.wait_until(lambda: proxy.seen(f"leases.* {new}"))
    kube.apply(credentials("grace"), "credentials")
    wait_for_username(kube, "grace")
    assert proxy.seen("^PATCH .*/configmaps/")[-1].token == new


def test_a_missing_permission_is_named_spares_the_others_and_heals_once_granted(proxy, kube):
    grant(kube, configmaps=["get", "list", "watch"])
    run_as_account(proxy, kube, leader_elect=True)
    kube.apply(credentials(), "credentials")
    needy = kube.apply(widget(), "demo")
    message = kube.wait_for_condition(needy, status=False, reason="Forbidden").message
    assert f'cannot patch configmaps "demo-config" in "{kube.namespace}" (403)' in message
    assert "Add ConfigMap to WidgetReconciler.owns" in message
    kube.wait_for_ready(kube.apply(widget(config=Config(enabled=False)), "modest"))

    grant(kube)
    kube.wait_for_ready(needy, timeout=45)
    paths = {request.target.partition("?")[0] for request in proxy.requests}
    assert {path for path in paths if f"/namespaces/{kube.namespace}/" not in path} == {
        "/api/v1",
        "/apis/samples.ctrlfwk.com/v1",
    }


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_a_dependency_that_cannot_be_watched_says_so_steadily_and_heals(proxy, kube, verb):
    grant(kube, secrets=[each for each in ALL if each != verb])
    run_as_account(proxy, kube)
    kube.apply(credentials(), "credentials")
    demo = kube.apply(widget(), "demo")
    message = kube.wait_for_condition(demo, status=False, reason="Forbidden").message
    assert f'cannot {verb} secrets in "{kube.namespace}" (403). Add Secret to WidgetReconciler.annotates' in message

    tries, writes = len(proxy.seen(r"secrets\?")), len(proxy.seen("^PATCH .*/status"))
    kube.wait_until(lambda: len(proxy.seen(r"secrets\?")) > tries + 8)
    assert len(proxy.seen("^PATCH .*/status")) == writes

    grant(kube)
    kube.wait_for_ready(demo)


def test_a_forbidden_watch_rests_and_is_not_silent_while_no_object_needs_it(proxy, kube):
    class Roaming(WidgetReconciler):
        def get_dependencies(self, ctx):
            where = ctx.object.metadata.labels.get("from", kube.namespace)
            other = DependencyBuilder(ctx, Secret).with_name("credentials").with_namespace(where)
            return [*super().get_dependencies(ctx), other.with_watch().build()]

    def point_at(namespace):
        wanted = widget()
        wanted.metadata.labels = {"from": namespace}
        return kube.apply(wanted, "demo")

    def tries():
        return len(proxy.seen(r"/typo/secrets\?"))

    grant(kube)
    kube.install(type(widget()))
    operator = kube.run(Roaming(), kubeconfig=proxy.kubeconfig_for({"token": new_token(kube)}))
    kube.apply(credentials(), "credentials")
    kube.wait_for_condition(point_at("typo"), status=False, reason="Forbidden")
    kube.wait_for_condition(point_at(kube.namespace))
    [watcher] = [each.watcher for each in operator._engine.cache.informers() if each.watcher.namespace == "typo"]

    def rests():
        before = tries()
        for _ in range(4):
            kube.wait_until(lambda since=watcher.heard_at: watcher.heard_at > since)
        return tries() == before

    kube.wait_until(rests)
    before = tries()

    kube.wait_for_condition(point_at("typo"), status=False, reason="Forbidden")
    kube.wait_until(lambda: tries() > before + 3)


def test_its_own_kind_being_forbidden_is_logged_once_and_heals(proxy, kube):
    grant(kube, widgets=["get"])
    run_as_account(proxy, kube)
    kube.apply(credentials(), "credentials")
    demo = kube.apply(widget(), "demo")
    kube.wait_until(lambda: len(proxy.seen(r"widgets\?limit")) > 3)
    assert len(logged(kube, f'cannot list widgets.samples.ctrlfwk.com in "{kube.namespace}" (403)')) == 1
    grant(kube)
    kube.wait_for_ready(demo)
