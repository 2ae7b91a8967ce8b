"""Mistakes in a webhook or a conversion are named before anything runs."""

from typing import TypeVar

import pytest

from ctrlfwk import GVK, Conversion, Manager, Selector, Unstructured, UsageError, Webhook
from ctrlfwk._cli.targets import load_parts
from ctrlfwk.kinds import Pod, ValidatingWebhookConfiguration
from tests.support.command import ctrlfwk, forget_modules_of
from tests.support.routes import Route, RouteV1Alpha1


def webhook(model=Pod, /, **attributes):
    class Base(Webhook[model]): ...

    return type("Rules", (Base,), attributes)()


def conversion(old, new, **methods):
    class Base(Conversion[old, new]):
        up = down = None

    return type("Linker", (Base,), methods)()


async def waits(self, old): ...


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([webhook(TypeVar("Open"))], "Rules: it names no kind"),
        ([webhook(Unstructured)], "needs kind = GVK"),
        ([webhook(kind=GVK("", "v1", "Pod"))], "and no other"),
        ([webhook(ValidatingWebhookConfiguration)], "calls no webhook"),
        ([webhook(operations="CREATE")], r"operations is no tuple"),
        ([webhook(operations=("PATCH",))], "holds 'patch'. Use any of: CREATE, UPDATE, DELETE"),
        ([webhook(operations=("DELETE",), mutate=waits)], "nothing to do"),
        ([webhook(subresources=("scale",))], "holds 'scale'"),
        ([webhook(failure_policy="ignore")], 'Use "Fail" or "Ignore"'),
        ([webhook(timeout=31)], "from 1 to 30"),
        ([webhook(selector={"a": "b"})], "Rules: Bad label selector.*under matchLabels"),
        ([webhook(namespace_selector=Selector.annotation("a").exists())], "Use labels alone"),
        ([webhook(name="No")], "Set `name`"),
        ([webhook(), webhook()], "both named 'rules'"),
        ([type(webhook())], "is no Reconciler instance, nor one of a Webhook"),
        ([conversion(Pod, Route)], "two custom resources of your own"),
        ([conversion(Route, Route)], "not two versions of one kind"),
        ([conversion(RouteV1Alpha1, Route, up=waits)], "plain `def`"),
    ],
)
def test_a_mistake_is_named_with_its_cure(parts, said):
    with pytest.raises(UsageError, match=said):
        Manager(*parts)


def test_a_module_runs_its_webhooks_but_not_their_bases(tmp_path):
    (tmp_path / "only_hooks.py").write_text(
        "from ctrlfwk import Webhook\nfrom ctrlfwk.kinds import Pod\n"
        "class Base(Webhook[Pod]): ...\nclass One(Base): ...\nclass Two(Base): ...\ntwo = Two()\n"
    )
    found = load_parts([str(tmp_path / "only_hooks.py")])
    forget_modules_of(tmp_path)
    assert [type(each).__name__ for each in found] == ["One", "Two"]


def test_webhooks_with_no_address_are_a_mistake_and_not_an_open_port(embedded):
    assert (
        "give --webhook-url" in ctrlfwk("run", "tests.support.routes", f"--kubeconfig={embedded.kubeconfig}").returncode
    )
