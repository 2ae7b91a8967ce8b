"""CRDs are missing, come, go and come back; and an object is stored that cannot be parsed."""

import json
from typing import Any

import pytest

from ctrlfwk import GVK, CustomResource, DependencyBuilder, Manager, Model, Reconciler, Settings
from ctrlfwk._client.api import APPLY
from ctrlfwk._client.http.transport import Request
from ctrlfwk._deploy.crd.definition import build_crd
from tests.support.replica import PORTS, Pages
from tests.support.scenes import logged

CRD = GVK("apiextensions.k8s.io", "v1", "CustomResourceDefinition")
pytestmark = pytest.mark.usefixtures("quick_reconnect")


class Anything(Model):
    values: dict[str, Any] = {}


class Comet(CustomResource, group="comets.faults.ctrlfwk.com", version="v1"):
    spec: Anything = Anything()


class Tide(CustomResource, group="tides.faults.ctrlfwk.com", version="v1"):
    spec: Anything = Anything()


class Boat(CustomResource, group="faults.ctrlfwk.com", version="v1"):
    spec: Anything = Anything()


class CometReconciler(Reconciler[Comet]):
    pass


class BoatReconciler(Reconciler[Boat]):
    def get_dependencies(self, ctx):
        needs_tide = ctx.custom_resource.name == "sailing"
        return [DependencyBuilder(ctx, Tide).with_name("high").with_watch().build()] * needs_tide


def uninstall(kube, model):
    crd = kube.get(CRD, build_crd(model)["metadata"]["name"])
    kube.delete(crd)
    kube.wait_until_gone(crd)


def test_our_crd_may_be_missing_come_go_and_come_back(kube):
    settings = Settings(kubeconfig=kube._cluster.kubeconfig, namespace=[kube.namespace], **PORTS)
    kube._start(Manager(CometReconciler(), settings=settings))
    pages = Pages("\n".join(kube.log))
    for visit in (1, 2):
        kube.wait_until(lambda visit=visit: len(logged(kube, "no kind Comet in")) >= visit)
        assert (pages.get("/healthz")[0], pages.get("/readyz")[0]) == (200, 500)
        kube.install(Comet)
        kube.wait_for_ready(kube.apply(Comet(), "halley"))
        assert pages.get("/readyz")[0] == 200
        uninstall(kube, Comet)


def test_a_dependencys_crd_may_be_missing_come_go_and_come_back(kube):
    kube.run(BoatReconciler())
    sailing = kube.apply(Boat(), "sailing")
    for visit in (1, 2):
        kube.wait_for(sailing, lambda boat: "no kind Tide in tides.faults" in str(boat.status.conditions))
        kube.wait_for_ready(kube.apply(Boat(), f"rowing-{visit}"))
        kube.install(Tide)
        kube.apply(Tide(), "high")
        kube.wait_for_ready(sailing)  # Sooner than the requeue of 30 s: the watch has woken it.
        uninstall(kube, Tide)


@pytest.mark.parametrize("depth", [300, 1100])
def test_an_object_nested_too_deep_to_parse_hides_no_other(kube, depth):
    def store(name, values):
        head = json.dumps({"apiVersion": "faults.ctrlfwk.com/v1", "kind": "Boat", "metadata": {"name": name}})
        path = f"/apis/faults.ctrlfwk.com/v1/namespaces/{kube.namespace}/boats/{name}?fieldManager=test"
        body = f'{head[:-1]}, "spec": {{"values": {{"it": {values}}}}}}}'.encode()
        kube._cluster.call(kube._cluster.cache.api.send(Request("PATCH", path, "application/json", 30, body, APPLY)))

    kube.install(Boat)
    try:
        store("listed", "[" * depth + '"]}\\"["' + "]" * depth)
        kube.run(BoatReconciler())
        kube.wait_for_ready(kube.apply(Boat(), "before"))
        store("watched", "[" * depth + "]" * depth)
        kube.wait_for_ready(kube.apply(Boat(), "after"))
        assert len(logged(kube, "is nested over 250 levels deep")) == 2
    finally:
        store("listed", "1")
        store("watched", "1")
    kube.wait_for_ready(kube.get(Boat, "watched"))
