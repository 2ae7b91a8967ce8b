from dataclasses import FrozenInstanceError, dataclass
from typing import Any, Optional, TypeVar

import pytest

import ctrlfwk
from ctrlfwk import (
    GVK,
    DependencyBuilder,
    KubeObject,
    Manager,
    NewDependencyBuilder,
    Reconciler,
    RequeueIn,
    ResourceBuilder,
    Unstructured,
    UntypedDependencyBuilder,
    UntypedResourceBuilder,
    UsageError,
    steps,
)
from ctrlfwk._reconciler.members import name_of
from ctrlfwk._reconciler.reconciler import data_class_of, kind_of
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.gadgets import Data, Gadget, GlobalGadget, offline_context

THING = GVK("example.com", "v1", "Thing")


class Inherited:
    quoted: "Secret | None"
    unreadable: "ImportedForTypeCheckersOnly"  # noqa: F821


@dataclass(init=False)
class Fields(Inherited):
    secret: Secret
    old_style: Optional[Secret]  # noqa: UP045
    any_object: KubeObject
    untyped: Unstructured


def named(builder=DependencyBuilder, kind=Secret, data=None):
    return builder(offline_context(data or Fields()), kind).with_name("a")


@pytest.mark.parametrize(
    "build",
    [
        lambda: named().with_output("secret"),
        lambda: named().with_output("any_object"),
        lambda: named().with_output("old_style").with_optional(),
        lambda: named().with_optional().with_output("quoted"),
        lambda: named(UntypedDependencyBuilder, THING).with_output("untyped"),
        lambda: named(UntypedResourceBuilder, THING).with_output("untyped"),
    ],
)
def test_an_output_that_its_field_can_hold_builds_and_is_frozen(build):
    with pytest.raises(FrozenInstanceError):
        build().build()._output = "other"


async def slow(obj):
    return True


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: DependencyBuilder(offline_context(), Secret), "The Secret has no name. Give one with with_name"),
        (lambda: ResourceBuilder(offline_context(), Secret).with_name(""), "has no name"),
        (lambda: named().with_key(("a", "b")), "must be an ObjectKey"),
        (lambda: named().with_output("secrte"), "Fields has no such field. Add `secrte: Secret`"),
        (lambda: named(kind=ConfigMap).with_output("secret"), "Fields.secret cannot hold a ConfigMap"),
        (lambda: named().with_output("secret").with_optional(), r"optional.*Declare it as `secret: Secret \| None`"),
        (
            lambda: named(ResourceBuilder).with_output("secret").with_skip_and_delete_on_condition(False),
            "can be skipped",
        ),
        (lambda: named(UntypedDependencyBuilder, THING).with_output("secret"), "cannot hold a Unstructured"),
        (lambda: named().with_output("unreadable"), "Import that name at run time"),
        (lambda: DependencyBuilder(offline_context(), Secret).with_name("a").with_output("x"), "needs a data class"),
        (lambda: named().with_output(Secret()), "takes the name of a field"),
        (lambda: named().with_is_ready_func(slow), "takes a plain function"),
        (lambda: named(ResourceBuilder).with_mutator(slow), "takes a plain function"),
        (lambda: named(ResourceBuilder).with_can_be_paused(lambda: False), "with_can_be_paused takes a bool"),
        (lambda: named(ResourceBuilder).with_adopt(lambda: False), "with_adopt takes a bool"),
        (lambda: named().with_optional(lambda: False), "with_optional takes a bool"),
        (lambda: named(kind=Secret()), r"as in DependencyBuilder\(ctx, Secret\)"),
        (lambda: named(kind=Unstructured), "Unstructured names no kind"),
        (lambda: named(ResourceBuilder).with_retain().with_require_manual_deletion_for_finalize(), "Drop one"),
        (lambda: named(ResourceBuilder).with_retain().with_recreate_on_immutable_change(), "Drop one"),
        (lambda: steps.finalizer("no spaces", print), "cannot name a finalizer"),
        (lambda: steps.resolve_dependency(named()), r"End it with .build\(\)"),
        (lambda: RequeueIn(float("nan")), "A delay is a number of seconds"),
    ],
)
def test_a_bad_declaration_fails_at_once_and_names_the_cure(build, message):
    with pytest.raises(UsageError, match=message):
        build().build()


def test_the_two_best_known_go_names_work():
    class Plain(Reconciler[Gadget]):
        def GetDependencies(self, ctx):
            return [NewDependencyBuilder(ctx, Secret).with_name("a").build()]

    class WithRequest(Reconciler[Gadget]):
        def GetDependencies(self, ctx, req):
            return [str(req)]

    assert repr(Plain().get_dependencies(offline_context())) == "[<Dependency Secret a>]"
    assert WithRequest().get_dependencies(offline_context()) == ["home/demo"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("NewResourceBuilder", Secret), ("NewUntypedResourceBuilder", THING), ("NewUntypedDependencyBuilder", THING)],
)
def test_each_builder_has_its_go_name_and_builds_a_step(name, kind):
    assert getattr(ctrlfwk, name) is getattr(ctrlfwk, name.removeprefix("New"))
    assert isinstance(named(getattr(ctrlfwk, name), kind).build(), ctrlfwk.Step)


def test_a_go_method_that_nothing_would_call_is_refused():
    for method, python in {"GetResources": "get_resources", "Reconcile": "get_steps"}.items():
        with pytest.raises(UsageError, match=f"Mine.{method} is a name from Go ctrlfwk. In Python, use {python}"):
            type("Mine", (Reconciler,), {method: lambda self, ctx: []})


def test_an_async_declaration_is_refused_when_the_class_is_made():
    with pytest.raises(UsageError, match=r"Mine\.get_resources must be a plain `def`"):
        type("Mine", (Reconciler,), {"get_resources": slow})


def test_the_kind_and_data_class_are_found_through_generic_base_classes():
    kind = TypeVar("kind")

    class Base(Reconciler[kind, Data]):
        pass

    class ForGadgets(Base[Gadget]):
        pass

    class Subclass(ForGadgets):
        pass

    assert (kind_of(Subclass()), data_class_of(Subclass()), name_of(Subclass())) == (Gadget, Data, "gadget")
    with pytest.raises(UsageError, match="Base names no kind"):
        Manager(Base())


@pytest.mark.parametrize("open_base", [Reconciler, Reconciler[Any, Any], Reconciler[TypeVar("kind"), Data]])
def test_a_mixin_that_names_no_kind_may_come_first(open_base):
    class Mixin(open_base):
        pass

    class ForGadgets(Reconciler[Gadget, Data]):
        pass

    class Direct(Mixin, Reconciler[Gadget, Data]):
        pass

    assert (kind_of(Direct()), data_class_of(Direct())) == (Gadget, Data)

    class Indirect(Mixin, ForGadgets):
        pass

    assert (kind_of(Indirect()), data_class_of(Indirect())) == (Gadget, Data)


@pytest.mark.parametrize(
    ("kinds", "names", "message"),
    [
        ((Gadget, Gadget), ("", "b"), "both reconcile Gadget"),
        ((Gadget, GlobalGadget), ("a", "a"), "both named 'a'"),
        ((Gadget,), ("Not_Valid",), "goes into labels"),
    ],
)
def test_reconcilers_that_would_share_marks_are_refused(kinds, names, message):
    made = []
    for kind, given in zip(kinds, names, strict=True):

        class Made(Reconciler[kind]):
            name = given

        made.append(Made())
    with pytest.raises(UsageError, match=message):
        Manager(*made)
