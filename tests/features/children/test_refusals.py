"""Writes that the server refuses."""

import itertools

import pytest
import yaml

from ctrlfwk import GVK, ApiError, ResourceBuilder, Step, Unstructured, UntypedResourceBuilder
from ctrlfwk.kinds import ConfigMap, Service
from tests.support.gadgets import GROUP, gadget, ready, reconciler
from tests.support.manifests import crd_yaml

POLICY = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: NAME}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NAME}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
  validations: [{expression: "object.data.text != 'new'", message: text is immutable during the freeze}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: NAME}
spec: {policyName: NAME, validationActions: [Deny]}
"""


def test_a_child_is_tried_again_until_its_node_port_comes_free(kube):
    taken = kube.apply(Service(spec={"type": "NodePort", "ports": [{"port": 80}]}), "first")
    wanted = Service(spec={"type": "NodePort", "ports": [{"port": 80, "nodePort": taken.spec.ports[0].node_port}]})
    operator = kube.run(
        reconciler(
            resources=lambda ctx: [ResourceBuilder(ctx, Service).with_name("a").with_mutator(lambda _: wanted).build()]
        )
    )
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False, reason="Invalid")
    kube.delete(taken)
    operator.advance(30)
    assert ready(kube, demo).status == "True"


def test_a_policy_that_is_lifted_costs_neither_the_child_nor_the_change(kube):
    def resources(ctx):
        builder = ResourceBuilder(ctx, ConfigMap).with_name("a").with_recreate_on_immutable_change()
        return [builder.with_mutator(lambda _: ConfigMap(data={"text": ctx.custom_resource.spec.text})).build()]

    def is_enforced():
        try:
            kube.delete(kube.apply(ConfigMap(data={"text": "new"}), "probe"))
        except ApiError:
            return True
        return False

    operator = kube.run(reconciler(resources=resources))
    demo = kube.wait_for_ready(gadget(kube, text="old"))
    uid = kube.get(ConfigMap, "a").metadata.uid
    policy, binding = kube.apply_yaml(POLICY.replace("NAME", kube.namespace))
    kube.wait_until(is_enforced)
    kube.wait_for_condition(kube.patch(demo, {"spec": {"text": "new"}}), status=False, reason="Invalid")
    kube.delete(binding)
    kube.delete(policy)
    kube.wait_until(lambda: not is_enforced())
    operator.advance(30)
    assert (kube.get(ConfigMap, "a").data, kube.get(ConfigMap, "a").metadata.uid) == ({"text": "new"}, uid)


@pytest.mark.parametrize("size", [1_800_000, 2_500_000, 4_000_000], ids=["etcd", "its client", "the server"])
def test_a_status_that_is_too_large_is_reported(kube, size):
    async def swell(ctx):
        ctx.custom_resource.status.note = "x" * size if ctx.custom_resource.spec.count == 2 else "small"

    kube.run(reconciler(steps=lambda ctx: [Step("swell", swell)]))
    demo = kube.patch(kube.wait_for_ready(gadget(kube)), {"spec": {"count": 2}})
    message = kube.wait_for_condition(demo, status=False, reason="Invalid").message
    assert message.startswith("the status: ") and "It is too large" in message


def test_a_child_that_is_too_large_is_reported_after_one_try(kube):
    gvk = GVK("children.ctrlfwk.com", "v1", "Probe")
    kube.apply_yaml(crd_yaml(gvk))

    def resources(ctx):
        builder = UntypedResourceBuilder(ctx, gvk).with_name("a")
        return [builder.with_mutator(lambda _: Unstructured(spec={"text": "x" * 1_800_000})).build()]

    operator = kube.run(reconciler(resources=resources))
    assert "It is too large" in kube.wait_for_condition(gadget(kube), status=False, reason="Invalid").message
    assert [call.resource for call in operator.writes].count("probes") == 1


def test_a_status_that_admission_control_forbids_is_reported(kube):
    async def note(ctx):
        ctx.custom_resource.status.note = ctx.custom_resource.spec.text

    def is_reported():
        kube.patch(demo, {"spec": {"text": f"new {next(tries)}"}})
        operator.settle()
        return ready(kube, demo).reason == "Forbidden"

    operator = kube.run(reconciler(steps=lambda ctx: [Step("note", note)]), rbac=False)
    demo, tries = kube.wait_for_ready(gadget(kube)), itertools.count()
    policy = yaml.safe_load(POLICY.replace("NAME", kube.namespace).split("---")[0])
    policy["spec"]["matchConstraints"]["resourceRules"][0] |= {"apiGroups": [GROUP], "resources": ["gadgets/status"]}
    policy["spec"]["validations"] = [
        {"expression": "object.status.note == oldObject.status.note", "reason": "Forbidden"}
    ]
    kube.apply_yaml(f"{yaml.safe_dump(policy)}---{POLICY.replace('NAME', kube.namespace).split('---')[1]}")
    kube.wait_until(is_reported)


def test_a_custom_child_is_tried_again_until_its_crd_knows_the_field(kube):
    gvk = GVK("children.ctrlfwk.com", "v1", "Grower")

    def resources(ctx):
        builder = UntypedResourceBuilder(ctx, gvk).with_name("a")
        return [builder.with_mutator(lambda _: Unstructured(spec={"size": 1})).build()]

    kube.apply_yaml(crd_yaml(gvk, spec="{type: object, properties: {colour: {type: string}}}"))
    operator = kube.run(reconciler(resources=resources))
    demo = gadget(kube)
    kube.wait_for_condition(demo, status=False, reason="Invalid")
    kube.apply_yaml(crd_yaml(gvk))
    kube.wait_until(lambda: operator.advance(30) or ready(kube, demo).status == "True")
