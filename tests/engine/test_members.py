import pytest

from ctrlfwk import GVK, Manager, Reconciler, UsageError
from ctrlfwk.kinds import Deployment
from tests.support.gadgets import Gadget, reconciler


@pytest.mark.parametrize(
    ("name", "value", "cure"),
    [
        ("patches", Deployment, r"Write one item as `\(item,\)`"),
        ("patches", [{"op": "add"}], "which is no kind"),
        ("owns", GVK("apps", "v1", "Deployment"), "is no tuple"),
        ("deletes", ("Pod",), "which is no kind"),
        ("reads", None, "is no tuple"),
        ("former_field_managers", "kopf", "is no tuple"),
        ("former_field_managers", (3,), "something other than names"),
        ("delete_children_on_release", "no", "True or False"),
        ("max_concurrent_reconciles", 0, "an int of 1 or more"),
        ("max_concurrent_reconciles", True, "an int of 1 or more"),
        ("kind", GVK("example.com", "v1", "Other"), r"only for a Reconciler\[Unstructured\]"),
        ("lifespan", 3600, "takes just `client`"),
        ("lifespan", lambda: None, "takes just `client`"),
        ("get_watched_fields", lambda: ["spec"], "takes just `obj`"),
    ],
)
def test_a_wrong_member_is_refused_at_start_with_the_cure(name, value, cure):
    vars(made := reconciler())[name] = value
    with pytest.raises(UsageError, match=f"Made.{name} .*{cure}"):
        Manager(made)


def test_a_mixin_that_the_base_class_would_hide_is_refused():
    class Patching:
        patches = (Deployment,)

    class Hidden(Reconciler[Gadget], Patching):
        pass

    class Shown(Patching, Reconciler[Gadget]):
        pass

    assert Manager(Shown())
    with pytest.raises(UsageError, match="Put Patching before Reconciler"):
        Manager(Hidden())
