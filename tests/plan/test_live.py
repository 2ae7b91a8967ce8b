"""Plans for objects that are in the cluster."""

import json
import socket
import subprocess
import sys

import pytest

from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder, Selector, Step, steps
from ctrlfwk.kinds import ConfigMap, Deployment, Secret
from samples.ensemble import Ensemble, EnsembleReconciler, EnsembleSpec
from samples.webapp import DatabaseRef, WebApp, WebAppReconciler, WebAppSpec
from samples.widget import Widget, WidgetReconciler
from tests.support.plans import credentials, diff_of, entries, ready_widget, settle, states, step_states, widget


class GadgetSpec(Model):
    size: int = 1


class Gadget(CustomResource, group="plan.ctrlfwk.com", version="v1", short_names=["gd"]):
    spec: GadgetSpec = GadgetSpec()


class GadgetReconciler(Reconciler[Gadget]):
    owns = (ConfigMap,)


@pytest.fixture
def gadget(kube):
    kube.install(Gadget)
    return kube.apply(Gadget(), "demo")


def test_it_says_why_an_object_is_not_ready_and_where_it_stops(kube, plan):
    kube.install(Widget)
    kube.apply(widget(), "demo")
    result = plan(WidgetReconciler(), "widget/demo")
    assert result.returncode == 0
    assert result.stdout.replace(kube.namespace, "ns") == (
        "Widget ns/demo: not Ready (DependencyNotFound)\n"
        "│ Waiting for Secret ns/credentials: it does not exist\n"
        "├─ resolve_dynamic_dependencies: stops here\n"
        "│  └─ waiting   Secret ns/credentials\n"
        "└─ reconcile_resources: not reached\n"
        "\nNo changes.\n"
    )


@pytest.mark.parametrize(
    "kind", ["Gadget", "GADGETS", "gadget", "Gd", "gadgets.plan.ctrlfwk.com", "gd.v1.plan.ctrlfwk.com"]
)
def test_a_kind_goes_by_any_name_that_kubectl_takes(plan, gadget, kind):
    assert [each["name"] for each in plan.json(GadgetReconciler(), f"{kind}/demo", code=0)["objects"]] == ["demo"]


def test_with_no_object_named_it_covers_all_namespaces_and_sums_up(kube, plan, gadget):
    other = kube.apply(Gadget.from_wire({"metadata": {"name": "far", "namespace": kube.new_namespace()}}))
    kube.patch(other, {"metadata": {"labels": {"ctrlfwk.com/pause": ""}}})
    assert len(plan.json(GadgetReconciler(), code=0)["objects"]) == 1
    plan.namespace = None
    text = plan(GadgetReconciler()).stdout
    assert f"Gadget {other.namespace}/far: paused" in text and "No changes. 1 paused; 1 Ready." in text


def test_the_operator_then_does_what_was_predicted(kube, plan, tmp_path):
    reconciler = EnsembleReconciler(tmp_path / "registry")
    kube.install(Ensemble)
    choir = kube.apply(Ensemble(spec=EnsembleSpec(voices=4)), "choir")
    assert set(states(plan.json(reconciler, code=1)).values()) == {"create"}
    assert not reconciler.registry.exists()
    settle(kube, reconciler, choir)
    assert set(states(plan.json(reconciler, code=0)).values()) == {"unchanged"}

    kube.delete(kube.get(ConfigMap, "choir-voice-0"))
    kube.patch(kube.get(ConfigMap, "choir-voice-1"), {"metadata": {"labels": {"samples.ctrlfwk.com/ensemble": "x"}}})
    kube.patch(choir, {"spec": {"voices": 3}})
    form = plan.json(reconciler, "ensemble/choir", code=1)
    assert list(states(form).values()) == ["create", "update", "unchanged", "prune"]
    assert diff_of(entries(form)[0]) == {"metadata": (None, {"labels": {"samples.ctrlfwk.com/ensemble": "choir"}})}
    assert diff_of(entries(form)[1]) == {'metadata.labels["samples.ctrlfwk.com/ensemble"]': ("x", "choir")}
    assert [state for _, state in step_states(form)] == ["not-run", "not-run", "not-run", "done", "done", "done"]

    operator = kube.run(reconciler)
    kube.wait_for_ready(choir)
    done = [(call.verb, call.name) for call in operator.writes if call.resource == "configmaps"]
    verbs = {"create": "create", "update": "update", "prune": "delete"}
    assert done == [(verbs[entry["state"]], entry["name"]) for entry in entries(form) if entry["state"] in verbs]
    assert plan.json(reconciler, code=0)["changes"] is False


def test_a_new_version_shows_the_prune_that_follows_a_rollout(kube, plan):
    class Next(WebAppReconciler):
        def get_resources(self, ctx):
            ctx.custom_resource.spec.image = "shop:2"
            return super().get_resources(ctx)[:2]

    kube.apply(Secret(string_data={"dsn": "postgres://db"}), "db")
    operator = kube.run(WebAppReconciler())
    shop = kube.apply(WebApp(spec=WebAppSpec(image="shop:1", database_ref=DatabaseRef(name="db"))), "shop")
    kube.roll_out(kube.wait_until(lambda: kube.get(Deployment, "shop")))
    kube.wait_for_ready(shop)
    operator.stop()
    form = plan.json(Next(), code=1)
    assert form["objects"][0]["outcome"] == "pending"
    assert "Waiting for Deployment" in form["objects"][0]["messages"][0]
    assert states(form)["Service/shop"] == "prune"
    update = next(entry for entry in entries(form) if entry["state"] == "update")
    assert diff_of(update) == {"spec.template.spec.containers[app].image": ("shop:1", "shop:2")}


def test_a_deletion_lists_its_cleanups_as_not_run(kube, plan, tmp_path):
    reconciler = EnsembleReconciler(tmp_path / "registry")
    kube.install(Ensemble)
    choir = kube.apply(Ensemble(spec=EnsembleSpec(voices=1)), "choir")
    settle(kube, reconciler, choir)
    kube.delete(choir)
    form = plan.json(reconciler, code=1)
    assert (form["objects"][0]["outcome"], step_states(form)) == ("deleted", [("registry", "not-run")])
    assert list(reconciler.registry.iterdir()) and kube.get(Ensemble, "choir").metadata.finalizers


def test_an_object_outside_the_selector_is_left_alone_or_released(kube, plan):
    class Picky(WidgetReconciler):
        async def get_selector(self, client):
            return Selector("tier=gold")

    ready_widget(kube)
    kube.apply(widget(), "never")
    form = plan.json(Picky(), code=1)
    assert [each["outcome"] for each in form["objects"]] == ["released", "unselected"]
    assert "tier=gold" in form["objects"][1]["messages"][0]


def test_an_object_that_the_model_refuses_is_not_ready(plan, gadget):
    class NextSpec(GadgetSpec):
        colour: str

    class NextGadget(CustomResource, group="plan.ctrlfwk.com", version="v1", kind="Gadget"):
        spec: NextSpec

    class Next(Reconciler[NextGadget]):
        pass

    form = plan.json(Next(), code=0)
    assert (form["objects"][0]["outcome"], form["objects"][0]["reason"]) == ("not-ready", "InvalidSpec")


def test_each_of_several_reconcilers_gets_its_own_tree_and_steps_of_one_name_stay_apart(plan, gadget):
    class Pair(GadgetReconciler):
        def get_steps(self, ctx):
            builders = (ResourceBuilder(ctx, ConfigMap).with_name(f"{self.name}-{index}") for index in range(2))
            return [steps.reconcile_resource(builder.build()) for builder in builders]

    reconcilers = [type(name, (Pair,), {"name": name})() for name in ("left", "right")]
    form = plan.json(reconcilers, "gd/demo", code=1)
    names = [[[entry["name"] for entry in step["entries"]] for step in each["steps"]] for each in form["objects"]]
    assert names == [[["left-0"], ["left-1"]], [["right-0"], ["right-1"]]]
    assert "(reconciler right)" in plan(reconcilers).stdout


def test_a_failure_after_a_skipped_step_says_that_this_may_be_why(plan, gadget):
    class Data:
        token: str

    class Fetching(Reconciler[Gadget, Data]):
        safe = False

        def get_steps(self, ctx):
            fetch = Step("fetch", lambda ctx: setattr(ctx.data, "token", "t"), dry_run_safe=self.safe)
            child = ResourceBuilder(ctx, ConfigMap).with_name("c")
            child.with_mutator(lambda _: ConfigMap(data={"token": ctx.data.token}))
            return [fetch, steps.reconcile_resource(child.build())]

    form = plan.json(Fetching(), code=2)
    assert form["objects"][0]["outcome"] == "error"
    assert "does not run the step fetch" in form["objects"][0]["messages"][-1]
    Fetching.safe = True
    assert states(plan.json(Fetching(), code=1)) == {"ConfigMap/c": "create"}


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["gadget/absent"], "There is no Gadget test-"),
        (["pod/demo"], "no kind called 'pod'"),
        (["gadget/"], "Write KIND/NAME"),
        (["gadget/a/b"], "cannot be the name"),
        (["gadget/demo", "-f", "x.yaml"], "not both"),
        (["-f", "absent.yaml"], "Cannot read absent.yaml"),
    ],
)
def test_a_mistake_exits_2_and_says_what_it_is(plan, gadget, args, said):
    result = plan(GadgetReconciler(), *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr


def test_a_missing_crd_exits_2(plan):
    class Absent(CustomResource, group="plan.ctrlfwk.com", version="v1"):
        spec: GadgetSpec

    class Nobody(Reconciler[Absent]):
        pass

    for args in ([], ["absents/demo"]):
        result = plan(Nobody(), *args)
        assert result.returncode == 2 and "install its CRD" in result.stderr


@pytest.mark.parametrize("error", [RuntimeError("boom"), SystemExit(1)])
def test_an_unexpected_exception_does_not_exit_1(plan, gadget, error):
    class Broken(GadgetReconciler):
        async def get_selector(self, client):
            raise error

    result = plan(Broken())
    assert result.returncode == 2 and type(error).__name__ in result.stderr


def test_a_missing_permission_or_cluster_exits_2(kube, plan, embedded, tmp_path):
    kube.install(Widget)
    kube.apply(widget(), "demo")
    kube.apply_yaml("""
        {apiVersion: v1, kind: ServiceAccount, metadata: {name: viewer}}
        ---
        apiVersion: rbac.authorization.k8s.io/v1
        kind: Role
        metadata: {name: viewer}
        rules: [{apiGroups: [samples.ctrlfwk.com], resources: [widgets], verbs: [get]}]
        ---
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {name: viewer}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: viewer}
        subjects: [{kind: ServiceAccount, name: viewer}]
    """)
    command = [embedded.kubectl, "--kubeconfig", embedded.kubeconfig, "--cache-dir", tmp_path, "-n", kube.namespace]
    config = json.loads(embedded.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": subprocess.check_output([*command, "create", "token", "viewer"], text=True).strip()
    }
    plan.kubeconfig = tmp_path / "viewer"
    plan.kubeconfig.write_text(json.dumps(config))
    result = kube.wait_until(lambda: (result := plan(WidgetReconciler(), "widget/demo")).stdout and result)
    assert result.returncode == 2
    assert "cannot get secrets" in result.stdout and "your rights" in result.stdout

    plan.namespace = None
    result = plan(WidgetReconciler())
    assert result.returncode == 2 and "Name one with -n" in result.stderr

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{closed.getsockname()[1]}"
        plan.kubeconfig.write_text(json.dumps(config))
        result = plan(WidgetReconciler())
    assert result.returncode == 2 and "unreachable" in result.stderr


def test_the_authors_lines_go_to_stderr_masked_and_the_json_stays_whole(kube, embedded, tmp_path):
    kube.install(Widget)
    kube.apply(credentials(), "credentials")
    kube.apply(widget(), "demo")
    (tmp_path / "chatty.py").write_text(
        "from samples import widget\n"
        "print('imported')\n"
        "class Chatty(widget.WidgetReconciler):\n"
        "    def get_resources(self, ctx):\n"
        "        ctx.log.info('dry {} as {}', ctx.dry_run, ctx.data.credentials.text('password'))\n"
        "        return super().get_resources(ctx)\n"
    )
    args = [tmp_path / "chatty.py", "-n", kube.namespace, "-o", "json", "--kubeconfig", embedded.kubeconfig]
    result = subprocess.run([sys.executable, "-m", "ctrlfwk", "plan", *args], capture_output=True, text=True)
    assert result.returncode == 1 and json.loads(result.stdout)["changes"]
    assert "imported" in result.stderr and "dry True as ***" in result.stderr


def test_a_client_write_under_a_field_manager_of_the_authors_is_listed(plan, gadget):
    class Sharing(GadgetReconciler):
        def get_steps(self, ctx):
            shared = ConfigMap(metadata={"name": "shared"}, data={"mine": "yes"})

            async def share(ctx):
                await ctx.client.apply(shared, field_manager="gadget-demo")

            return [Step("share", share, dry_run_safe=True)]

    assert states(plan.json(Sharing(), "gadget/demo", code=1)) == {"ConfigMap/shared": "create"}


def test_a_misspelt_variable_does_not_mean_the_current_context(plan, gadget, monkeypatch):
    monkeypatch.setenv("CTRLFWK_CONTEX", "elsewhere")
    refused = plan(GadgetReconciler(), "gadget/demo")
    assert refused.returncode == 2 and "Did you mean CTRLFWK_CONTEXT?" in refused.stderr


def test_the_context_comes_from_its_variable_as_for_run(plan, gadget, monkeypatch):
    monkeypatch.setenv("CTRLFWK_CONTEXT", "elsewhere")
    refused = plan(GadgetReconciler(), "gadget/demo")
    assert refused.returncode == 2 and "elsewhere" in refused.stderr
    assert plan(GadgetReconciler(), "gadget/demo", "--context", "ctrlfwk-embedded").returncode == 0
