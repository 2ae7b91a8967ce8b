"""`ctrlfwk models`: what it prints imports, passes mypy, and gives back what it reads."""

import ast
import copy
import json
import random
import re
import subprocess
import sys
import types

import pytest
import yaml

from ctrlfwk import CustomResource
from ctrlfwk._model.objects.custom_resource import is_foreign
from tests.support.command import ctrlfwk

GROUP = "models.test.ctrlfwk.com"
TEXT = {"type": "string"}
AWKWARD_TEXTS = [
    '"""\nraise SystemExit\n"""',
    "ends in \\",
    'ends in "',
    "'''",
    "{a} \\N \\x",
    "\x00\r\u202e\u2028é",
    " ",
]
AWKWARD_NAMES = [
    *("from", "None", "str", "list", "self", "copy", "model_config", "to_wire", "Field", "_private", "__init__"),
    *("foo-bar", "fooBar", "foo_bar", "FOO_BAR", "9lives", "é", "", "a.b/c", "$ref", "x: int\n    import os #"),
    *AWKWARD_TEXTS,
]


def obj(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def crd(kind, *schemas, group=GROUP, scope="Namespaced", names=("v1",)):
    versions = [
        {"name": name, "served": True, "storage": name == names[0], "schema": {"openAPIV3Schema": schema}}
        for name, schema in zip(names, schemas, strict=True)
    ]
    plural = f"{kind.lower()}en"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
    }


LISTENER = obj(
    ["port"],
    port={"type": "integer", "maximum": 9},
    protocol=TEXT | {"enum": ["TCP"], "default": "TCP"},
    idleTTL=TEXT | {"nullable": True, "default": "1h"},
)
GATE_SPEC = obj(
    ["listeners", "mode"],
    listeners={"type": "array", "items": LISTENER, "description": "Where it listens."},
    mode=TEXT | {"default": "open"},
    clusterIPs={"type": "array", "items": TEXT | {"nullable": True}},
    ratio={"type": "number"},
    on={"type": "boolean"},
    target={"x-kubernetes-int-or-string": True, "anyOf": [{"type": "integer"}, TEXT]},
    since=TEXT | {"format": "date-time"},
    blob=TEXT | {"format": "byte"},
    byZone={"type": "object", "additionalProperties": {"type": "array", "items": LISTENER}},
    free={"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    anything={"x-kubernetes-preserve-unknown-fields": True},
    metadata=obj(labels={"type": "object", "additionalProperties": TEXT}),
)
GATE_STATUS = obj(["conditions"], conditions={"type": "array", "items": obj(kind=TEXT)})
GATE = crd(
    "Gate",
    obj(["spec"], spec=GATE_SPEC, status=obj(phase=TEXT)),
    obj(["spec"], spec=GATE_SPEC, status=GATE_STATUS) | {"description": "A gate."},
    names=("v1beta1", "v1"),
)
AWKWARD = obj(AWKWARD_NAMES[::2], **{name: obj(a=TEXT | {"enum": AWKWARD_TEXTS}) for name in AWKWARD_NAMES})
DESCRIBED = obj(
    **{f"a{index}": obj(**{f"a{index}": TEXT}) | {"description": text} for index, text in enumerate(AWKWARD_TEXTS)}
)
CRDS = {
    "Gate": GATE,
    "GateSpec": crd("GateSpec", obj(status=TEXT), scope="Cluster"),
    "GateOther": crd("Gate", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}, group=f"other.{GROUP}"),
    "ModelModels": crd("Model", obj(spec=AWKWARD, name=TEXT, namespace=TEXT, api_version=TEXT, texts=DESCRIBED)),
}


def load(source):
    module = sys.modules["printed_models"] = types.ModuleType("printed_models")
    exec(source, vars(module))
    return module


@pytest.fixture(scope="module")
def source():
    other = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "skipped"}}
    status, output, errors = ctrlfwk("models", "-", stdin="\n".join(map(json.dumps, [other, GATE, *CRDS.values()])))
    assert (status, errors) == (0, "")
    return output


@pytest.fixture(scope="module")
def printed(source):
    yield load(source)
    del sys.modules["printed_models"]


def random_value(rng, node):
    """One that fits the schema, but for fields, enum values and bounds that a later version of it might add."""
    if node.get("nullable") and rng.random() < 0.5:
        return None
    match node.get("type"):
        case "object":
            fields = node.get("properties", {})
            names = [name for name in fields if name in node.get("required", ()) or rng.random() < 0.6]
            value = {name: random_value(rng, fields[name]) for name in names}
            more = node.get("additionalProperties", {})
            return value | {name: random_value(rng, more) for name in ("newField", "by_zone") if rng.random() < 0.3}
        case "array":
            return [random_value(rng, node["items"]) for _ in range(rng.randrange(3))]
        case "string":
            return rng.choice([*node.get("enum", ()), "", "7", "new", "2024-01-02T03:04:05.123456789+00:00"])
        case "integer" | "number" | "boolean" as type:
            return rng.choice({"integer": [0, 2**62], "number": [1, 1.0, 0.5], "boolean": [True, False]}[type])
    return rng.choice([1, "1"] if "x-kubernetes-int-or-string" in node else [1, "a", [], {"a": [{}], "b": None}])


def random_object(rng, definition, version):
    spec = definition["spec"]
    header = {"apiVersion": f"{spec['group']}/{version['name']}", "kind": spec["names"]["kind"]}
    return random_value(rng, version["schema"]["openAPIV3Schema"]) | header | {"metadata": {"name": "a"}}


@pytest.mark.parametrize("name", CRDS)
def test_an_object_is_read_by_its_types_and_written_back_as_it_came(printed, name):
    rng, model = random.Random(6), getattr(printed, name)
    assert issubclass(model, CustomResource) and is_foreign(model)
    for _ in range(50):
        wire = random_object(rng, CRDS[name], CRDS[name]["spec"]["versions"][-1])
        read = model.model_validate(wire, by_name=False)  # Unlike from_wire, this would not forgive a wrong type.
        assert json.dumps(read.to_wire(), sort_keys=True) == json.dumps(wire, sort_keys=True)


def test_an_object_made_in_code_holds_only_what_was_set(printed):
    spec = printed.GateSpec2(listeners=[printed.GateSpec2Listeners(port=80)], cluster_ips=["a"])
    wire = printed.Gate(spec=spec).to_wire()
    assert wire == {
        "apiVersion": f"{GROUP}/v1",
        "kind": "Gate",
        "metadata": {},
        "spec": {"listeners": [{"port": 80}], "clusterIPs": ["a"]},
    }
    assert printed.GateV1beta1(spec=spec).to_wire() == wire | {"apiVersion": f"{GROUP}/v1beta1"}
    assert (printed.GateSpec.__kind__.plural, printed.GateSpec.__kind__.namespaced) == ("gatespecen", False)


def test_equal_schemas_are_one_class_under_each_of_their_names():
    def pair(kind):
        described = {side: obj(tls=obj(key=TEXT)) | {"description": f"The {side}."} for side in ("left", "right")}
        return json.dumps(crd(kind, obj(spec=obj(**described, other=obj(["tls"], tls=obj(key=TEXT))))))

    printed = load(source := ctrlfwk("models", "-", stdin=pair("A") + "\n" + pair("B")).stdout)
    assert re.findall(r"^class (\w+)", source, re.M) == ["ASpecLeftTls", "ASpecLeft", "ASpecOther", "ASpec", "A", "B"]
    assert printed.BSpecRight is printed.ASpecLeft and printed.ASpecLeft.__doc__ is None and "The right." in source


def test_only_the_kinds_that_are_asked_for_are_printed():
    crds = "\n".join(map(json.dumps, CRDS.values()))
    assert re.findall(r"^class (\w+)", ctrlfwk("models", "-", "--kind", "GateSpec", stdin=crds).stdout, re.M) == [
        "GateSpec"
    ]
    status, _, errors = ctrlfwk("models", "-", "--kind", "gate", stdin=crds)
    assert status == 2 and "one of Gate, GateSpec, Model" in errors


def test_names_and_descriptions_stay_text(source, printed):
    allowed = (ast.Module, ast.ImportFrom, ast.ClassDef, ast.AnnAssign, ast.Assign, ast.Expr)
    nodes = list(ast.walk(ast.parse(source)))
    assert all(isinstance(node, allowed) for node in nodes if isinstance(node, ast.stmt))
    assert all(isinstance(node.value, ast.Constant) for node in nodes if isinstance(node, ast.Expr))
    assert {node.func.id for node in nodes if isinstance(node, ast.Call)} == {"Field"}
    assert source.replace("\n", "").isprintable() and printed.Gate.__doc__ == "A gate."
    for index, text in enumerate(AWKWARD_TEXTS):
        assert (getattr(printed, f"ModelModelsTextsA{index}").__doc__ or "").split() == text.split()


def test_it_passes_mypy_strict_and_gives_its_types_to_a_user(source, tmp_path, request):
    usage = """
reveal_type(Gate(spec=GateSpec2(listeners=[], cluster_ips=[])).spec.listeners[0].port)
reveal_type(Gate.from_wire({}).status)
"""
    (tmp_path / "printed.py").write_text(source + usage)
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", tmp_path / "printed.py"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert [line.partition(" note: ")[2] for line in done.stdout.splitlines()] == [
        'Revealed type is "int"',
        'Revealed type is "printed.GateStatus | None"',
    ], done.stdout + done.stderr


def test_a_crd_in_the_cluster_gives_models_that_the_server_takes(kube, embedded):
    kube.apply_yaml(json.dumps(GATE))
    status, output, errors = ctrlfwk("models", "--crd", f"gateen.{GROUP}", "--kubeconfig", embedded.kubeconfig)
    assert (status, errors) == (0, "")
    assert output == ctrlfwk("models", "-", stdin=yaml.safe_dump(GATE, sort_keys=False)).stdout
    printed = load(output)
    gate = kube.apply(printed.Gate(spec=printed.GateSpec(listeners=[printed.GateSpecListeners(port=8)])), "demo")
    assert (gate.spec.mode, gate.spec.listeners[0].protocol, gate.status) == ("open", "TCP", None)
    status, output, errors = ctrlfwk("models", "--crd", "gate", "--kubeconfig", embedded.kubeconfig)
    assert (status, output) == (2, "") and "has no CRD 'gate'. Give its plural and group" in errors


def test_a_null_in_a_nullable_field_is_stored_as_null_and_not_as_the_default(kube, printed):
    def ttls(gate):
        return [each.idle_ttl for each in gate.spec.listeners]

    kube.apply_yaml(json.dumps(GATE))
    listeners = [printed.GateSpec2Listeners(port=1, idle_ttl=None, protocol=None), printed.GateSpec2Listeners(port=2)]
    gate = kube.apply(printed.Gate(spec=printed.GateSpec2(listeners=listeners)), "demo")
    assert ttls(gate) == [None, "1h"] and gate.spec.listeners[0].protocol == "TCP"
    assert ttls(kube.apply(printed.Gate(spec=gate.spec), "copy")) == [None, "1h"]


def changed(*path, to):
    node = result = copy.deepcopy(GATE)
    for step in path[:-1]:
        node = node[step]
    node[path[-1]] = to
    return json.dumps(result)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no object"),
        ("just words", "stdin:1: "),
        (changed("kind", to="Gate"), "holds no CustomResourceDefinition: its first object is a 'Gate'"),
        (changed("apiVersion", to="apiextensions.k8s.io/v1beta1"), "stdin:1: .*dropped in 1.22"),
        (changed("spec", to=None), "has no served version"),
        (changed("spec", "names", to={"kind": "Gate"}), "is not valid for plural="),
        (changed("spec", "versions", to=[{"name": "v1", "served": False}]), "has no served version"),
        (changed("spec", "group", to='a.b", x=print(1), y="'), "is not valid for group="),
        (changed("spec", "versions", 0, "schema", to=[]), r"no valid CRD: spec.versions\[0\].schema: "),
        (json.dumps(GATE) + "\n" + changed("spec", "scope", to="Cluster"), "stdin:1 and stdin:2 both define Gate"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_usable_crd_gets_one_line_that_says_why(text, message):
    status, output, errors = ctrlfwk("models", "-", stdin=text)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert re.search(message, errors)
