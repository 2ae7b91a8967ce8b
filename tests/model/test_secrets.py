"""pydantic's secret types: real on the wire, and masked in all that is said."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import pytest
from loguru import logger
from pydantic import BaseModel, SecretBytes, SecretStr, create_model, field_serializer
from pydantic import Secret as SecretOf
from typing_extensions import TypedDict

from ctrlfwk import (
    Conversion,
    CustomResource,
    Model,
    ResourceBuilder,
    Status,
    Step,
    Unstructured,
    UsageError,
    Webhook,
    overlay,
    roll_on_change,
)
from ctrlfwk._deploy.crd.definition import build_crd
from ctrlfwk._model.secrets import secrets_in, to_plain
from ctrlfwk._runtime.logs.log import LogScope, log_scope
from ctrlfwk.kinds import ObjectMeta, Secret
from tests.support.gadgets import GROUP, reconciler

HIDDEN = SecretStr("hunter2")


class LoginSpec(Model):
    password: SecretStr
    fallback: SecretStr | None = None


class LoginStatus(Status):
    token: SecretStr | None = None


class Login(CustomResource[LoginStatus], group=GROUP, version="v1"):
    spec: LoginSpec


class Plain(BaseModel):
    pass_word: SecretStr


@dataclass
class Record:
    pass_word: SecretStr


class Typed(TypedDict):
    word: SecretStr


class Frozen(Model, frozen=True):
    user: str
    word: SecretStr


class Birthday(SecretOf[date]):
    def _display(self):
        return "some day"


def holder(annotation, default=...):
    return create_model("Holder", __base__=Model, held=(annotation, default))


@pytest.mark.parametrize(
    ("annotation", "value", "wire"),
    [
        (SecretStr, HIDDEN, "hunter2"),
        (SecretBytes, SecretBytes(b"hunter2"), "hunter2"),
        (SecretOf[int], 7, 7),
        (Birthday, date(2000, 1, 2), "2000-01-02"),
        (int | SecretStr, HIDDEN, "hunter2"),
        (tuple[str, SecretStr], ("**********", HIDDEN), ["**********", "hunter2"]),
        (set[SecretStr], set("cab"), ["a", "b", "c"]),
        (
            set[Frozen],
            {Frozen(user=name, word=name * 2) for name in "cab"},
            [{"user": name, "word": name * 2} for name in "abc"],
        ),
        (dict[int, list[LoginSpec]], {1: [LoginSpec(password=HIDDEN)]}, {"1": [{"password": "hunter2"}]}),
        (Plain, Plain(pass_word=HIDDEN), {"pass_word": "hunter2"}),
        (Record, Record(HIDDEN), {"passWord": "hunter2"}),
        (Typed, {"word": HIDDEN}, {"word": "hunter2"}),
        (dict[str, Any], {"a": [HIDDEN], "b": 2**70}, {"a": ["hunter2"], "b": 2**70}),
        (dict, {"a": HIDDEN}, {"a": "hunter2"}),
        (Unstructured, Unstructured(spec={"a": HIDDEN}), {"metadata": {}, "spec": {"a": "hunter2"}}),
    ],
)
def test_a_secret_is_written_with_its_value_wherever_it_stands(annotation, value, wire):
    assert holder(annotation)(held=value).to_wire() == {"held": wire}


@pytest.mark.parametrize(
    ("annotation", "wire", "found"),
    [
        (SecretOf[int] | None, 1234, ["1234"]),
        (dict[str, list[LoginSpec]], {"a": [{"password": "x", "other": "y"}, "misfit"]}, ["x"]),
        (Record | Typed | Plain, {"passWord": "x", "word": "y", "other": "z"}, ["x", "y"]),
        (dict[str, str], {"password": "x"}, []),
    ],
)
def test_the_secrets_of_a_wire_form_are_found_even_if_it_is_invalid(annotation, wire, found):
    assert secrets_in(holder(annotation), {"held": wire}) == found


def test_secrets_stay_with_their_items_when_an_authors_serializer_sorts_them():
    class Sorted(Model):
        users: list[Frozen]

        @field_serializer("users")
        def _sort(self, users):
            return sorted(users, key=lambda each: each.user)

    wire = Sorted(users=[Frozen(user="b", word="bb"), Frozen(user="a", word="aa")]).to_wire()
    assert wire == {"users": [{"user": "a", "word": "aa"}, {"user": "b", "word": "bb"}]}


def test_a_plain_dict_gives_its_own_secrets_and_those_of_its_models():
    assert to_plain({"a": HIDDEN, "b": LoginSpec(password=HIDDEN)}) == {"a": "hunter2", "b": {"password": "hunter2"}}


def test_a_secret_that_is_assigned_to_a_plain_field_is_written_with_its_value():
    secret = Secret(string_data={})
    secret.string_data["password"] = HIDDEN
    assert secret.to_wire()["stringData"] == {"password": "hunter2"}


def test_a_secret_in_a_field_that_an_external_model_lacks_is_written_with_its_value():
    class Theirs(CustomResource, group="example.org", version="v1", external=True): ...

    assert Theirs.from_wire({"spec": {"key": HIDDEN}}).to_wire()["spec"] == {"key": "hunter2"}


def test_a_secret_that_an_external_model_reads_is_masked():
    class Theirs(CustomResource, group="example.org", version="v1", external=True):
        spec: LoginSpec

    token = log_scope.set(scope := LogScope())
    Theirs.from_wire({"spec": {"password": "their-word"}})
    log_scope.reset(token)
    assert scope.redactor.clean("It is their-word") == "It is ***"


def test_an_authors_own_serializer_of_a_secret_still_decides():
    class Shouted(Model):
        word: SecretStr

        @field_serializer("word", when_used="json")
        def _shout(self, word):
            return word.get_secret_value().upper()

    assert Shouted(word=HIDDEN).to_wire() == {"word": "HUNTER2"}


def test_pydantics_own_forms_of_a_model_stay_masked():
    spec = LoginSpec.from_wire({"password": "hunter2"})
    assert "hunter2" not in f"{spec!r} {spec.model_dump()} {spec.model_dump_json()}"


def test_an_overlay_keeps_the_secrets_of_its_base_and_of_its_patch():
    merged = overlay(LoginSpec(password=HIDDEN), {"fallback": SecretStr("other")})
    assert merged == LoginSpec(password=HIDDEN, fallback="other")
    assert overlay(Secret(), {"stringData": {"a": HIDDEN}}).text("a") == "hunter2"


def test_a_new_secret_in_a_spec_rolls_the_pods():
    old, new = (Login(metadata=ObjectMeta(uid="1"), spec=LoginSpec(password=each)) for each in ("old", "new"))
    assert roll_on_change(old) != roll_on_change(new)


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (LoginSpec, LoginSpec(password=HIDDEN)),
        (list[SecretStr], [HIDDEN]),
        (SecretStr | None, HIDDEN),
        (SecretStr | None, "hunter2"),
        (list[SecretStr], ["hunter2"]),
        (dict[str, Any], {"a": HIDDEN}),
    ],
)
def test_a_default_that_holds_a_secret_stays_out_of_the_crd(annotation, default):
    class Defaulted(CustomResource, group=GROUP, version="v1"):
        spec: holder(annotation, default)

    crd = str(build_crd(Defaulted))
    assert "hunter2" not in crd and "***" not in crd


def test_a_secret_in_an_annotation_is_refused():
    with pytest.raises(UsageError, match=r"spec\.template\.metadata\.annotations\.key holds a secret"):
        Unstructured(spec={"template": {"metadata": {"annotations": {"key": HIDDEN}}}}).to_wire()


def test_a_child_gets_the_value(kube):
    def child(ctx):
        made = Secret(string_data=ctx.object.spec.to_wire())
        return [ResourceBuilder(ctx, Secret).with_name("child").with_mutator(lambda _: made).build()]

    kube.run(reconciler(kind=Login, resources=child))
    kube.wait_for_ready(kube.apply(Login(spec=LoginSpec(password=HIDDEN)), "demo"))
    assert kube.get(Secret, "child").text("password") == "hunter2"


def test_a_clients_patch_sends_the_value(kube):
    secret = kube.patch(kube.apply(Secret(), "demo"), {"stringData": {"password": HIDDEN}})
    assert secret.text("password") == "hunter2"


def test_a_webhooks_patch_has_the_value(kube):
    class Rotate(Webhook[Login]):
        def mutate(self, request):
            request.object.spec.password = SecretStr("rotated")

    kube.run(Rotate())
    assert kube.apply(Login(spec=LoginSpec(password=HIDDEN)), "demo").spec.password == SecretStr("rotated")


@pytest.mark.parametrize("source", ["read", "written"])
def test_the_value_is_masked_in_the_log_the_condition_and_the_events(kube, source):
    async def fail(ctx):
        if source == "written":
            await ctx.client.apply(
                Unstructured(apiVersion="v1", kind="ConfigMap", metadata={"name": "a"}, data={"a": HIDDEN})
            )
        raise RuntimeError("cannot log in with hunter2")

    lines = []
    sink = logger.add(lambda message: lines.append(f"{message} {message.record['extra']}"))
    try:
        kube.run(reconciler(kind=Login, steps=lambda ctx: [Step("fail", fail)]))
        spec = {"password": "hunter2" if source == "read" else "unused"}
        login = kube.apply(Unstructured(apiVersion=f"{GROUP}/v1", kind="Login", spec=spec), "demo")
        ready = kube.wait_for_condition(login, status=False)
        events = kube.wait_until(lambda: kube.events(login))
    finally:
        logger.remove(sink)
    for said in (ready.message, events[0].message, "".join(lines)):
        assert "cannot log in with ***" in said and "hunter2" not in said


def test_a_status_field_gets_the_value_and_a_condition_does_not(kube):
    def issue(ctx):
        ctx.object.status.token = SecretStr("made-in-code")
        ctx.object.status.set_condition("Issued", True, "Issued", "It is made-in-code")

    kube.run(reconciler(kind=Login, steps=lambda ctx: [Step("issue", issue)]))
    status = kube.wait_for_ready(kube.apply(Login(spec=LoginSpec(password=HIDDEN)), "demo")).status
    assert status.token == SecretStr("made-in-code")
    assert status.get_condition("Issued").message == "It is ***"


def test_a_conversion_carries_the_value(kube):
    class Old(CustomResource, group=GROUP, version="v1beta1", kind="Vault"):
        spec: holder(SecretStr)

    class Vault(CustomResource, group=GROUP, version="v1"):
        spec: LoginSpec

    class OldToNew(Conversion[Old, Vault]):
        def up(self, old):
            return Vault(spec=LoginSpec(password=old.spec.held))

        def down(self, new):
            return Old(spec={"held": new.spec.password})

    kube.run(OldToNew())
    kube.apply(Old(spec={"held": HIDDEN}), "demo")
    vault = kube.get(Vault, "demo")
    assert vault.spec.password == HIDDEN and "hunter2" not in str(vault.metadata.annotations)
