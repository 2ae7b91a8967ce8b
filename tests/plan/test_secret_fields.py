"""Plans for a kind whose spec has a `SecretStr`."""

from pydantic import SecretStr

from ctrlfwk import ResourceBuilder, Step
from ctrlfwk.kinds import ConfigMap
from tests.model.test_secrets import Login, LoginSpec
from tests.support.gadgets import GROUP, reconciler
from tests.support.plans import manifest, settle


def login(**spec):
    return manifest("Login", "demo", f"{GROUP}/v1", spec=spec)


def test_neither_the_old_value_nor_the_new_shows_in_the_edit_or_in_its_child(kube, plan, kubectl_apply):
    def child(ctx):
        made = ConfigMap(data=ctx.object.spec.to_wire())
        return [ResourceBuilder(ctx, ConfigMap).with_name("child").with_mutator(lambda _: made).build()]

    copier = reconciler(kind=Login, resources=child)
    kube.install(Login)
    kubectl_apply(login(password="first-word", fallback="dropped-word"), flags=["--server-side"])
    kubectl_apply(login(password="first-word", fallback="dropped-word"))
    settle(kube, copier, kube.get(Login, "demo"))
    shown = plan.all_forms(copier, file=[login(password="second-word")])
    assert all(path in shown for path in ("spec.password", "spec.fallback", "data.password", "data.fallback"))
    assert "-word" not in shown


def test_a_secret_that_a_step_would_patch_in_does_not_show(kube, plan):
    async def rotate(ctx):
        await ctx.client.patch(target, {"data": {"key": SecretStr("made-word")}})

    kube.install(Login)
    target = kube.apply(ConfigMap(data={"key": "old-word"}), "target")
    kube.apply(Login(spec=LoginSpec(password="unused")), "demo")
    shown = plan.all_forms(reconciler(kind=Login, steps=lambda ctx: [Step("rotate", rotate, dry_run_safe=True)]))
    assert "data.key" in shown and "-word" not in shown
