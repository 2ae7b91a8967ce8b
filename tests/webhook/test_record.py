"""`status.ctrlfwk` is the framework's own record. It is in no model, and no webhook may change it."""

import json

import pytest

from ctrlfwk import Deny, Webhook
from tests.support.routes import GROUP, AlphaToBeta, BetaToV1, Route, RouteStatus

RECORD = {"a": "b"}
CRD = f"crd/routes.{GROUP}"


@pytest.fixture
def routes(kube, kubectl, tmp_path):
    """Runs an operator, adds the field to each version, and makes the Route `a`. Gives a way to patch its status."""
    kubectl.folder = tmp_path

    def patch(version, status, *flags):
        flags = "--type=merge", "--subresource=status", "--output=json", f"--patch={json.dumps(status)}", *flags
        return json.loads(kubectl("patch", f"routes.{version}.{GROUP}/a", *flags))

    def start(*webhooks):
        operator = kube.run(AlphaToBeta(), BetaToV1(), *webhooks)
        field = {"type": "object", "additionalProperties": {"type": "string"}}
        path = "/spec/versions/{}/schema/openAPIV3Schema/properties/status/properties/ctrlfwk"
        steps = [{"op": "add", "path": path.format(at), "value": field} for at in range(3)]
        kubectl("patch", CRD, "--type=json", f"--patch={json.dumps(steps)}")
        kube.apply(Route(spec={"target": {"host": "a.example"}}), "a")
        account = f"--kubeconfig={operator._manager._settings.kubeconfig}"
        return lambda *args, ours=False: patch(*args, *[account] * ours)

    return start


def test_a_conversion_carries_it_both_ways_and_never_in_an_annotation(kube, routes):
    patch = routes()
    kube.wait_until(lambda: "ctrlfwk" in patch("v1", {"status": {"hits": 5, "ctrlfwk": RECORD}})["status"])
    old = patch("v1alpha1", {"status": {"conditions": [{"type": "A", "status": "True"}]}})
    assert old["status"]["ctrlfwk"] == RECORD
    assert "hits" in (kept := str(list(old["metadata"]["annotations"].values()))) and "ctrlfwk" not in kept
    patch("v1alpha1", {"status": {"ctrlfwk": {"c": "d"}}})
    new = patch("v1", {})
    assert (new["status"]["ctrlfwk"], new["status"]["hits"]) == (RECORD | {"c": "d"}, 5)
    assert "annotations" not in new["metadata"]


def test_a_mutation_that_replaces_the_status_leaves_it(kube, routes):
    class Reset(Webhook[Route]):
        subresources = ("status",)

        def mutate(self, request):
            request.object.status = RouteStatus(hits=1)

    patch = routes(Reset())
    change = {"status": {"hits": 5, "ctrlfwk": RECORD}}
    kube.wait_until(lambda: patch("v1", change)["status"] == {"hits": 1, "ctrlfwk": RECORD})


def test_a_webhook_on_the_status_refuses_a_users_write_of_it_and_not_the_operators(kube, routes):
    class Frozen(Webhook[Route]):
        operations, subresources, writes = ("UPDATE",), ("status",), (Route,)

        def validate(self, request):
            raise Deny("frozen")

    patch = routes(Frozen())
    kube.apply_yaml(f"""
        apiVersion: rbac.authorization.k8s.io/v1
        kind: Role
        metadata: {{name: status}}
        rules: [{{apiGroups: [{GROUP}], resources: [routes/status], verbs: [get, patch]}}]
        ---
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {{name: status}}
        roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: status}}
        subjects: [{{kind: Group, name: "system:serviceaccounts"}}]
    """)
    kube.wait_until(lambda: "ctrlfwk" in patch("v1", {"status": {"ctrlfwk": RECORD}}, ours=True).get("status", {}))
    for change, ours in (({"ctrlfwk": {"a": "forged"}}, False), ({"hits": 1}, True)):
        with pytest.raises(AssertionError, match="frozen"):
            patch("v1", {"status": change}, ours=ours)
