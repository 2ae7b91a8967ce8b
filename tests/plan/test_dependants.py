"""Plans for objects that wait for others in the same plan."""

import pytest

from ctrlfwk import CustomResource, DependencyBuilder, Model, Reconciler, ResourceBuilder, Status, Step, steps
from ctrlfwk.kinds import ConfigMap, Secret
from tests.support.plans import credentials, diff_of, entries, manifest, settle


class LinkSpec(Model):
    parent: str = ""
    text: str = "first"


class LinkStatus(Status):
    address: str | None = None


class Link(CustomResource[LinkStatus], group="plan.ctrlfwk.com", version="v1"):
    spec: LinkSpec = LinkSpec()


class LinkData:
    parent: Link | None = None
    secret: Secret | None = None


class LinkReconciler(Reconciler[Link, LinkData]):
    reads = (Link, Secret)
    owns = (ConfigMap,)

    def __init__(self, dry_run_safe=True):
        self.dry_run_safe = dry_run_safe

    def get_dependencies(self, ctx):
        if parent := ctx.custom_resource.spec.parent:
            builder = DependencyBuilder(ctx, Link).with_name(parent).with_wait_for_ready().with_output("parent")
            return [builder.with_watch().build()]
        return [DependencyBuilder(ctx, Secret).with_name("credentials").with_optional().with_output("secret").build()]

    def get_resources(self, ctx):
        data = {"upstream": ctx.data.parent.status.address.strip() if ctx.data.parent else "none"}
        builder = ResourceBuilder(ctx, ConfigMap).with_name(ctx.custom_resource.name)
        return [builder.with_mutator(lambda _: ConfigMap(data=data)).build()]

    def get_steps(self, ctx):
        publish = Step("publish", self.publish, dry_run_safe=self.dry_run_safe)
        return [steps.resolve_dynamic_dependencies(), steps.reconcile_resources(), publish]

    async def publish(self, ctx):
        link, secret = ctx.custom_resource, ctx.data.secret
        link.status.address = secret.text("password") if secret else f"{link.name}-{link.spec.text}"


def link(name, **spec):
    return manifest("Link", name, "plan.ctrlfwk.com/v1", spec=spec)


def outcomes(form):
    return {each["name"]: (each["outcome"], each["reason"]) for each in form["objects"]}


@pytest.fixture(autouse=True)
def installed(kube):
    kube.install(Link)


def test_a_chain_in_one_file_is_planned_to_its_end_with_each_parents_status(plan):
    form = plan.json(LinkReconciler(), file=[link("c", parent="b"), link("b", parent="a"), link("a")], code=1)
    waits = ("pending", "DependencyNotReady")
    assert outcomes(form) == {"c": waits, "b": waits, "a": ("ready", "Reconciled")}
    made = {each["name"]: diff_of(each)["data"][1] for each in entries(form) if each["kind"] == "ConfigMap"}
    assert made == {"c": {"upstream": "b-first"}, "b": {"upstream": "a-first"}, "a": {"upstream": "none"}}


def test_an_edit_of_a_parent_is_planned_for_its_live_dependant(kube, plan):
    objects = kube.apply(Link(), "a"), kube.apply(Link(spec=LinkSpec(parent="a")), "b")
    settle(kube, LinkReconciler(), *objects)
    form = plan.json(LinkReconciler(), file=[link("a", text="second")], code=1)
    assert outcomes(form)["b"] == ("pending", "DependencyNotReady")
    assert diff_of(entries(form)[-1]) == {"data.upstream": ("a-first", "a-second")}


def test_a_parent_that_would_not_be_ready_still_holds_up_its_dependant(plan):
    file = [link("a", parent="missing"), link("b", parent="a"), link("c", parent="d"), link("d", parent="c")]
    form = plan.json(LinkReconciler(), file=file, code=1)
    assert {outcome for outcome, _ in outcomes(form).values()} == {"not-ready"}


def test_a_status_field_that_only_a_real_run_would_fill_makes_no_error(plan):
    form = plan.json(LinkReconciler(dry_run_safe=False), file=[link("a"), link("b", parent="a")], code=1)
    assert outcomes(form)["b"] == ("not-ready", "DependencyNotReady")
    assert "would be Ready, but planning on from there fails" in form["objects"][1]["messages"][0]


def test_a_secret_that_a_parent_passes_on_in_its_status_stays_masked(kube, plan):
    kube.apply(credentials(password="correct-horse"), "credentials")
    shown = plan.all_forms(LinkReconciler(), file=[link("a"), link("b", parent="a")])
    assert "upstream: ***" in shown and "correct-horse" not in shown
