"""`overlay` merges as kubectl does, and says where an override is wrong."""

import copy
import json
import random
import subprocess
from typing import Annotated

import pytest
from pydantic import Field

from ctrlfwk import ListMap, Model, TerminalError, Unstructured, overlay
from ctrlfwk._model.patches.merge import without_nulls
from ctrlfwk.kinds import Container, PodDisruptionBudget, PodSpec, PodTemplate, PodTemplateSpec, Secret


class Templates:
    """Random pod templates, and patches for them, from so few names that they often meet."""

    def __init__(self, rng, *, is_patch):
        self.rng, self.is_patch = rng, is_patch

    def some(self, **makers):
        chosen = {name: make for name, make in makers.items() if self.rng.random() < 0.6}
        return {name: None if self.is_patch and self.rng.random() < 0.12 else make() for name, make in chosen.items()}

    def text(self):
        return self.rng.choice(["1", "2", "500m"])

    def texts(self):
        return self.rng.sample("abcd", self.rng.randint(1, 3))

    def mapping(self):
        return self.some(a=self.text, b=self.text, c=self.text)

    def keyed(self, key, rest, names="abcde"):
        def make():
            items = [{key: name, **rest()} for name in self.rng.sample(names, self.rng.randrange(5))]
            return [
                {key: item[key], "$patch": "delete"} if self.is_patch and self.rng.random() < 0.15 else item
                for item in items
            ]

        return make

    def container(self):
        some, text = self.some, self.text
        return some(
            image=text,
            args=self.texts,
            env=self.keyed("name", lambda: some(value=text, valueFrom=lambda: {"fieldRef": some(fieldPath=text)})),
            ports=self.keyed("containerPort", lambda: some(name=text, protocol=lambda: "UDP"), range(80, 85)),
            volumeMounts=self.keyed("mountPath", lambda: some(name=text, readOnly=lambda: self.rng.random() < 0.5)),
            resources=lambda: some(limits=self.mapping, claims=lambda: [{"name": name} for name in self.texts()]),
        )

    def volume(self):
        volume = self.some(emptyDir=dict, secret=lambda: self.some(secretName=self.text))
        return volume | ({"$retainKeys": ["name", *volume]} if self.is_patch and self.rng.random() < 0.3 else {})

    def template(self):
        some = self.some
        return {
            "metadata": some(labels=self.mapping, annotations=self.mapping, finalizers=self.texts),
            "spec": some(
                containers=self.keyed("name", self.container),
                initContainers=self.keyed("name", self.container),
                volumes=self.keyed("name", self.volume),
                hostAliases=self.keyed("ip", lambda: some(hostnames=self.texts)),
                imagePullSecrets=self.keyed("name", dict),
                topologySpreadConstraints=self.keyed("topologyKey", lambda: some(whenUnsatisfiable=self.text)),
                tolerations=lambda: [some(key=self.text, value=self.text) for _ in self.texts()],
                nodeSelector=self.mapping,
            ),
        }


def without_directives(value):
    """kubectl leaves those in that stand in a part which the patch adds."""
    if isinstance(value, dict):
        return {name: without_directives(inner) for name, inner in value.items() if name != "$retainKeys"}
    if isinstance(value, list):
        return [without_directives(item) for item in value if not (isinstance(item, dict) and "$patch" in item)]
    return value


def kubectl_patch(embedded, objects, patch):
    command = [embedded.kubectl, "patch", "--local", "-f-", "-o", "jsonpath={@}{'\\n'}", "-p", json.dumps(patch)]
    done = subprocess.run(command, input="\n".join(map(json.dumps, objects)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [without_directives(without_nulls(json.loads(line))) for line in done.stdout.splitlines()]


def test_it_agrees_with_kubectl_on_generated_pod_templates_and_changes_no_argument(embedded):
    rng = random.Random(16)
    for _ in range(30):
        templates = [Templates(rng, is_patch=False).template() for _ in range(12)]
        bases = [PodTemplate.from_wire({"metadata": {"name": "a"}, "template": each}) for each in templates]
        patch = {"template": Templates(rng, is_patch=True).template()}
        before = copy.deepcopy((bases, patch))
        expected = kubectl_patch(embedded, [base.to_wire() for base in bases], patch)
        for base, wire in zip(bases, expected, strict=True):
            assert overlay(base, patch).to_wire() == PodTemplate.from_wire(wire).to_wire(), (base.to_wire(), patch)
        assert (bases, patch) == before


APP = {"name": "app", "args": ["a"], "env": [{"name": "A", "value": "1"}], "resources": {"limits": {"cpu": "1"}}}
BASE = PodTemplateSpec.from_wire({"spec": {"containers": [APP], "nodeSelector": {"a": "1"}}})


def containers(*items):
    return {"spec": {"containers": list(items)}}


@pytest.mark.parametrize(
    "patch",
    [
        containers({"$patch": "replace"}, {"name": "other"}),
        containers({"name": "app", "resources": {"$patch": "replace", "requests": {"cpu": "2"}}}),
        containers({"name": "app", "resources": {"$patch": "delete"}, "lifecycle": {"$patch": "delete"}}),
        containers({"name": "app", "image": "a"}, {"name": "new"}, {"name": "app", "args": []}),
    ],
)
def test_directives_and_a_repeated_item_are_taken_as_by_kubectl(embedded, patch):
    base = PodTemplate.from_wire({"metadata": {"name": "a"}, "template": BASE.to_wire()})
    [expected] = kubectl_patch(embedded, [base.to_wire()], {"template": patch})
    assert overlay(BASE, patch).to_wire() == expected["template"]


def test_patches_are_models_or_dicts_and_apply_in_turn_and_the_result_shares_nothing():
    typed = PodTemplateSpec(spec=PodSpec(containers=[Container(name="app", image="a", args=None)]))
    mixed = containers(Container(name="app", image="b"))
    result = overlay(BASE, typed, None, mixed)
    assert result.spec.containers[0].to_wire() == APP | {"image": "b"}
    result.spec.containers[0].args.append("b")
    assert overlay(BASE) == BASE and BASE.spec.containers[0].args == ["a"]
    assert overlay(Secret(data={"a": b"1"}), Secret(data={"b": b"2"})) == Secret(data={"a": b"1", "b": b"2"})


def test_one_port_number_with_two_protocols_is_two_ports():
    tcp, udp = {"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}
    both = overlay(Container.from_wire({"ports": [tcp]}), {"ports": [tcp, udp]})
    assert overlay(both, {"ports": [udp | {"name": "dns"}]}).to_wire() == {"ports": [tcp, udp | {"name": "dns"}]}
    assert overlay(both, {"ports": [tcp | {"protocol": "TCP", "$patch": "delete"}]}).to_wire() == {"ports": [udp]}


def test_a_disruption_budgets_selector_is_replaced_whole():
    one, other = ({"spec": {"selector": {"matchLabels": {key: "1"}}}} for key in "ab")
    assert overlay(PodDisruptionBudget.from_wire(one), other) == PodDisruptionBudget.from_wire(other)


def test_an_unstructured_has_its_kinds_keys_if_it_is_built_in_and_takes_unknown_fields():
    patch = containers({"name": "app", "newField": 1})
    for api_version, expected in (("v1", APP | {"newField": 1}), ("example.com/v1", {"name": "app", "newField": 1})):
        base = Unstructured.from_wire({"apiVersion": api_version, "kind": "Pod", **containers(APP)})
        assert overlay(base, patch).get("spec", "containers") == [expected]


class Listener(Model):
    port_number: int
    scheme: str = "http"
    weight: int = Field(default=1, ge=0)


class Proxy(Model):
    listeners: Annotated[list[Listener], ListMap("port_number", "scheme")] | None = None
    pod: PodSpec | None = None


def test_a_model_of_ones_own_is_merged_by_its_list_maps_and_validated():
    base = Proxy(listeners=[Listener(port_number=1, scheme="https"), Listener(port_number=1)], pod=BASE.spec)
    result = overlay(base, {"listeners": [{"portNumber": 1, "weight": 5}], "pod": {"containers": [{"name": "app"}]}})
    assert [(each.scheme, each.weight) for each in result.listeners] == [("https", 1), ("http", 5)]
    assert result.pod == BASE.spec
    with pytest.raises(TerminalError, match=r"at listeners\[0\]\.weight: .*greater than or equal"):
        overlay(base, {"listeners": [{"portNumber": 2, "weight": -1}]})


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("hunter2", "the top: it must be a map"),
        ({"containers": []}, "containers: a PodTemplateSpec has no such field"),
        (
            {"spec": {"node_selector": None}},
            "spec.node_selector: a PodSpec has no such field. The nearest is nodeSelector",
        ),
        ({"spec": {"containers": {"app": "hunter2"}}}, "spec.containers: it must be a list"),
        ({"spec": {"nodeSelector": {"a": True}}}, "spec.nodeSelector.a: Input should be a valid string"),
        ({"spec": {"tolerations": [{"$patch": "delete"}]}}, "spec.tolerations[0]: this list is replaced whole"),
        ({"spec": {"$patch": "hunter2"}}, "spec.$patch: it must be delete or replace"),
        ({"spec": {"$retainKeys": "hunter2"}}, "spec.$retainKeys: it must be a list"),
        ({"spec": {"$setElementOrder/containers": []}}, "spec.$setElementOrder/containers: the only directives"),
        ({"metadata": {"finalizers": [{}]}}, "metadata.finalizers[0]: Input should be a valid string"),
        (containers(None), "spec.containers[0]: it must be a map"),
        (containers({"name": "a"}, {"image": "hunter2"}), "spec.containers[1]: it needs a name"),
        (containers({"name": ["hunter2"]}), "spec.containers[0].name: Input should be a valid string"),
        (containers({"name": "a", "ports": [{"containerPort": "hunter2"}]}), "containers[0].ports[0].containerPort: "),
        (containers({"name": "a", "resources": {"limits": {"cpu": "hunter2"}}}), "limits.cpu: it must be a quantity"),
    ],
)
def test_a_bad_override_is_refused_by_its_path_and_without_its_value(patch, message):
    with pytest.raises(TerminalError, match=r"^Bad override of a PodTemplateSpec, at ") as caught:
        overlay(BASE, patch)
    assert message in str(caught.value) and "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None
