"""Conversion through a real API server, as a user of kubectl meets it."""

import json
from typing import Annotated

import pytest
from pydantic import ValidationError

from ctrlfwk import Conversion, CustomResource, Deny, ListMap, Model, Webhook
from tests.support.routes import GROUP, AlphaToBeta, BetaToV1, Route, RouteSpec, RouteV1Alpha1, Target

ALPHA, BETA, V1 = "v1alpha1", "v1beta1", "v1"
KEPT = "conversion.ctrlfwk.com/"


class Routes:
    """The Route `a`, through any version."""

    def __init__(self, kubectl):
        self.kubectl = kubectl

    def write(self, command, version, spec, *, check=True, **metadata):
        wire = {"apiVersion": f"{GROUP}/{version}", "kind": "Route", "metadata": {"name": "a", **metadata}}
        return self.kubectl.run(*command.split(), "-f-", stdin=json.dumps(wire | {"spec": spec}), check=check).stderr

    def patch(self, version, patch, *flags, check=True):
        command = "patch", f"routes.{version}.{GROUP}/a", "--type=merge", "--patch-file=/dev/stdin", *flags
        return self.kubectl.run(*command, stdin=json.dumps(patch), check=check).stderr

    def get(self, version):
        return self.kubectl.get(f"routes.{version}.{GROUP}/a", "--show-managed-fields")

    def spec(self, version):
        return self.get(version)["spec"]


@pytest.fixture
def routes(kube, kubectl, tmp_path):
    kubectl.folder = tmp_path  # Its discovery cache must not be from before the CRD.
    kube.run(AlphaToBeta(), BetaToV1())
    return Routes(kubectl)


NEW = {
    "target": {"host": "a.example"},
    "ports": [{"number": 80, "protocol": "h1"}, {"number": 443, "protocol": "h2"}],
    "attempts": 2,
    "weight": 7,
}


def test_no_way_of_writing_through_an_old_version_loses_what_it_cannot_say(routes):
    routes.write("apply --server-side", V1, NEW)
    routes.patch(V1, {"status": {"hits": 5}}, "--subresource=status")
    assert routes.patch(ALPHA, {"spec": {"ports": [443, 22, 80], "legacy": "x"}}) == "Warning: Use v1.\n"
    ports = [{"number": 443, "protocol": "h2"}, {"number": 22}, {"number": 80, "protocol": "h1"}]
    assert routes.spec(V1) == NEW | {"ports": ports}

    routes.patch(V1, {"spec": {"attempts": 4}})
    old = {"host": "a.example", "ports": [443, 22, 80], "retries": 4, "legacy": "x"}
    assert routes.spec(ALPHA) == old
    for number, command in enumerate(["replace", "apply", "apply --server-side --force-conflicts"]):
        routes.write(command, ALPHA, old | {"retries": number})
        assert routes.spec(V1) == NEW | {"ports": ports, "attempts": number}, command

    condition = {"type": "A", "status": "True"}
    routes.patch(ALPHA, {"status": {"conditions": [condition]}}, "--subresource=status")
    stored = routes.get(V1)
    assert stored["status"] == {"hits": 5, "conditions": [condition]}
    assert {entry["apiVersion"] for entry in stored["metadata"]["managedFields"]} == {f"{GROUP}/v1"}


def test_a_server_side_apply_keeps_its_meaning_in_an_old_version_and_on_the_move_to_the_new(routes):
    apply, old = "apply --server-side --field-manager=git", {"host": "a.example"}
    routes.write(apply, ALPHA, old | {"retries": 9, "legacy": "x", "ports": [80]})
    version = routes.get(V1)["metadata"]["resourceVersion"]
    routes.write(apply, ALPHA, old | {"retries": 9, "legacy": "x", "ports": [80]})
    assert routes.get(V1)["metadata"]["resourceVersion"] == version

    rival = routes.write("apply --server-side", V1, {"target": {"host": "b.example"}}, check=False)
    assert 'conflict with "git"' in rival and ".spec.target.host" in rival

    routes.write(apply, ALPHA, old)
    assert routes.spec(ALPHA) == old | {"retries": 2, "ports": []}
    routes.write(apply, V1, NEW | {"target": {"host": "c.example"}})
    assert routes.spec(V1) == NEW | {"target": {"host": "c.example"}}


@pytest.mark.parametrize(
    "forged",
    ['{"spec":{"fields":{"weight":{"value":0,"replaces":"6b86b273ff34"}}}}', '{"spec":{"fields":3}}', "not json"],
)
def test_a_forged_annotation_is_refused_on_a_create_and_ignored_on_an_update(routes, forged):
    spec, annotations = {"target": {"host": "a.example"}}, {KEPT + V1: forged}
    assert "would lose data" in routes.write("create", BETA, spec, annotations=annotations, check=False)
    routes.write("create", V1, NEW)
    routes.patch(BETA, {"metadata": {"annotations": annotations}})
    assert routes.spec(V1) == NEW


def test_what_is_too_large_for_an_annotation_can_be_read_through_every_version_but_is_never_lost(routes):
    large = "x" * 300_000
    assert "would lose data" in routes.write("create", ALPHA, {"host": "a.example", "legacy": large}, check=False)
    routes.write("create", V1, NEW | {"notes": large})
    assert routes.spec(ALPHA)["host"] == "a.example"
    for refused in (
        routes.patch(ALPHA, {"spec": {"retries": 1}}, check=False),
        routes.write("replace", BETA, {"target": {"host": "b.example"}}, check=False),
    ):
        assert "too large for an annotation. Write it through v1" in refused
    routes.patch(V1, {"spec": {"attempts": 1}})
    assert routes.spec(V1) == NEW | {"notes": large, "attempts": 1}


def test_an_object_that_cannot_be_converted_is_named_to_the_user_and_in_the_log(kube, routes):
    kube.apply(Route(spec=RouteSpec(target=Target(host="unheard-of"))), "a")
    said = routes.get(ALPHA)["metadata"]["annotations"][KEPT + "Incomplete"]
    what = f"Cannot convert Route {kube.namespace}/a from v1 to v1alpha1"
    assert what in said and "no such host" not in said
    assert any(f"{what}: LookupError: no such host" in line for line in kube.log)
    with pytest.raises(ValidationError, match=what):
        kube.get(RouteV1Alpha1, "a")


def test_admission_covers_a_write_through_any_version_and_the_schema_still_speaks_for_itself(kube, kubectl, tmp_path):
    class Rules(Webhook[Route]):
        def mutate(self, request):
            request.object.spec.weight = 10 * request.object.spec.attempts

        def validate(self, request):
            if request.object.spec.weight > 50:
                raise Deny("too heavy")

    kubectl.folder = tmp_path
    kube.run(Rules(), AlphaToBeta(), BetaToV1())
    routes = Routes(kubectl)
    assert "too heavy" in routes.write("create", ALPHA, {"host": "a.example", "retries": 6}, check=False)
    assert "Field required" in routes.write("create", ALPHA, {"retries": 1}, check=False)
    routes.write("create", ALPHA, {"host": "a.example", "retries": 5, "legacy": "x"})
    assert (routes.spec(V1)["weight"], routes.spec(ALPHA)["legacy"]) == (50, "x")


class OldBackend(Model):
    host: str
    weight: int = 1


class Backend(OldBackend):
    port: int = 80


class OldBalancerSpec(Model):
    backends: list[OldBackend]


class BalancerSpec(Model):
    backends: Annotated[list[Backend], ListMap("host")]


class OldBalancer(CustomResource, group=GROUP, version="v1alpha1", kind="Balancer"):
    spec: OldBalancerSpec


class Balancer(CustomResource, group=GROUP, version="v1"):
    spec: BalancerSpec


class BalancerConversion(Conversion[OldBalancer, Balancer]):
    def up(self, old):
        return Balancer(spec=old.spec.to_wire())

    def down(self, new):
        return OldBalancer(
            spec={"backends": [{"host": each.host, "weight": each.weight} for each in new.spec.backends]}
        )


def test_what_is_kept_of_a_list_maps_item_follows_its_key(kube):
    def ports_after(*backends):
        kube.patch(kube.get(OldBalancer, "a"), {"spec": {"backends": backends}})
        return {each.host: each.port for each in kube.get(Balancer, "a").spec.backends}

    kube.run(BalancerConversion())
    kube.apply(Balancer(spec={"backends": [{"host": "a", "port": 8080}]}), "a")
    assert ports_after({"host": "b"}, {"host": "a", "weight": 2}) == {"b": 80, "a": 8080}
    assert ports_after({"host": "b"}, {"host": "c", "weight": 2}) == {"b": 80, "c": 80}


class Knobs(Model):
    name: str


class OldKnobs(Knobs):
    bass: int | None = None
    treble: int | None = None


class OldAmp(CustomResource, group=GROUP, version="v1alpha1", kind="Amp"):
    spec: OldKnobs


class Amp(CustomResource, group=GROUP, version="v1"):
    spec: Knobs


class AmpConversion(Conversion[OldAmp, Amp]):
    def up(self, old):
        return Amp(spec=Knobs(name=old.spec.name))

    def down(self, new):
        return OldAmp(spec=OldKnobs(name=new.spec.name))


def test_an_apply_removes_each_field_that_only_its_old_version_has_as_it_is_left_out(kube):
    kube.run(AmpConversion())
    for knobs in ({"bass": 1, "treble": 2}, {"bass": 1}, {"treble": 3}, {}):
        kube.apply(OldAmp(spec=OldKnobs(name="a", **knobs)), "a")
        assert kube.get(OldAmp, "a").spec == OldKnobs(name="a", **knobs)
