"""Plans for `-f`."""

import base64

import pytest
import yaml

from ctrlfwk import GVK, CustomResource, DependencyBuilder, Model, Reconciler, ResourceBuilder
from ctrlfwk._deploy.crd.definition import build_crd
from ctrlfwk.kinds import ConfigMap, Namespace
from samples.backup import Backup, BackupConversion, BackupReconciler, BackupSpec, SourceRef
from samples.bundle import Installation, InstallationReconciler
from samples.widget import Widget, WidgetReconciler
from tests.support.plans import (
    credentials,
    diff_of,
    entries,
    manifest,
    ready_widget,
    settle,
    states,
    widget,
    widget_manifest,
)


def secret_manifest(**values):
    return manifest("Secret", "credentials", "v1", stringData=values)


@pytest.mark.parametrize("flags", [(), ("--server-side",)])
def test_an_edit_is_planned_as_kubectl_makes_it_with_removed_fields_and_defaults(kube, plan, kubectl_apply, flags):
    kube.install(Widget)
    kube.apply(credentials(), "credentials")
    first = widget_manifest(data={"colour": "red", "gone": "soon"}) | {
        "metadata": {"name": "demo", "labels": {"a": "b"}}
    }
    kubectl_apply(first, flags=flags)
    demo = kube.patch(kube.get(Widget, "demo"), {"spec": {"config": {"data": {"theirs": "stays"}}}})
    settle(kube, WidgetReconciler(), demo)
    assert plan.json(WidgetReconciler(), file=[first], code=0)["edits"][0]["state"] == "unchanged"

    second = widget_manifest(data={"colour": "blue"})
    form = plan.json(WidgetReconciler(), file=[second], code=1)
    assert diff_of(form["edits"][0]) == {
        "metadata.labels.a": ("b", None),
        "spec.config.data.colour": ("red", "blue"),
        "spec.config.data.gone": ("soon", None),
    }
    assert diff_of(entries(form)[1]) == {"data.colour": ("red", "blue"), "data.gone": ("soon", None)}

    kubectl_apply(second, flags=flags)
    settle(kube, WidgetReconciler(), demo)
    assert kube.get(ConfigMap, "demo-config").data == {"colour": "blue", "theirs": "stays", "username": "first-user"}
    plan.json(WidgetReconciler(), file=[second], code=0)


def test_new_objects_are_planned_together_with_the_servers_defaults(kube, plan):
    kube.install(Widget)
    file = [
        widget_manifest(),
        secret_manifest(username="new-user", password="new-password"),
        manifest("ConfigMap", "odd", "v1"),
    ]
    form = plan.json(WidgetReconciler(), file=file, code=1)
    assert diff_of(form["edits"][0])["spec"][1]["config"]["enabled"] is True
    assert states(form) == {"Secret/credentials": "ready", "ConfigMap/demo-config": "create"}
    assert [bool(edit["notes"]) for edit in form["edits"]] == [False, False, True]
    shown = plan.all_forms(WidgetReconciler(), file=file)
    assert shown.count("no planned object reads this one") == 3
    assert "new-user" not in shown and "new-password" not in shown


def test_an_edited_secret_is_planned_for_what_reads_it_and_no_value_shows(kube, plan, kubectl_apply):
    kube.install(Widget)
    kubectl_apply(secret_manifest(username="first-user", password="first-password"))
    settle(kube, WidgetReconciler(), kube.apply(widget(), "demo"))
    kube.apply(widget("another"), "unrelated")
    file = [secret_manifest(username="second-user", password="first-password")]
    form = plan.json(WidgetReconciler(), file=file, code=1)
    assert [each["name"] for each in form["objects"]] == ["demo"]
    assert diff_of(form["edits"][0]) == diff_of(entries(form)[1]) == {"data.username": ("***", "***")}
    shown = plan.all_forms(WidgetReconciler(), file=file)
    assert "- data.username: *** (old)" in shown and "+ data.username: *** (new)" in shown
    for value in ("first-user", "second-user", "first-password"):
        assert value not in shown and base64.b64encode(value.encode()).decode() not in shown


@pytest.mark.parametrize("config", [{}, {"name": "renamed"}, {"enabled": False}])
def test_the_old_copy_stays_masked_after_a_rotation(kube, plan, config):
    ready_widget(kube)
    kube.apply(credentials("second-user"), "credentials")
    shown = plan.all_forms(WidgetReconciler(), file=[widget_manifest(**config)])
    assert "demo-config" in shown and "Plan: " in shown
    assert "first-user" not in shown and "second-user" not in shown


def test_what_kubectl_get_printed_can_be_planned_though_it_is_stale(kube, plan):
    wire = ready_widget(kube).to_wire()
    assert plan.json(WidgetReconciler(), file=[wire], code=0)["objects"][0]["outcome"] == "ready"


@pytest.mark.parametrize("name", ["demo", "new"])
@pytest.mark.parametrize(
    ("config", "said"), [({"enabled": "maybe"}, "spec.config.enabled"), ({"nmae": "x"}, "spec.config.nmae")]
)
def test_what_the_server_refuses_is_an_error_with_its_place(kube, plan, name, config, said):
    kube.install(Widget)
    kube.apply(widget(), "demo")
    result = plan(WidgetReconciler(), file=[widget_manifest(name, **config)])
    assert result.returncode == 2 and result.stderr.startswith("Error: stdin:1: the server refuses this Widget")
    assert said in result.stderr and "managedFields" not in result.stderr


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("# nothing\n", "holds no object"),
        ([widget_manifest(), widget_manifest(name="other")], "is also at stdin:1, and differs"),
        ([manifest("Widget", "demo", metadata={"namespace": "other"})], "but -n says"),
        ([manifest("Widget", "demo", "samples.ctrlfwk.com/v9")], "has no kind Widget in samples.ctrlfwk.com/v9"),
        ([manifest("Wigdet", "demo")], "has no kind Wigdet in samples.ctrlfwk.com/v1"),
        ([secret_manifest(password=86753099)], "refuses this Secret"),
        ([secret_manifest(password="86753099") | {"tpye": "x"}], "refuses this Secret"),
    ],
)
def test_a_bad_file_exits_2_and_leaks_nothing(kube, plan, file, said):
    kube.install(Widget)
    kube.apply(credentials(), "credentials")
    result = plan(WidgetReconciler(), file=file)
    assert result.returncode == 2 and said in result.stderr
    assert "86753099" not in result.output and base64.b64encode(b"correct-horse").decode() not in result.output


def test_a_missing_kind_or_namespace_is_cured_without_a_change_to_the_cluster(kube, plan):
    kube.install(Widget)
    result = plan(WidgetReconciler(), file=[manifest("Widget", "demo", "samples.ctrlfwk.com/v9")])
    assert result.returncode == 2 and "Check its apiVersion and kind, or add its CRD with another -f" in result.stderr

    plan.namespace = "nowhere"
    result = plan(WidgetReconciler(), file=[widget_manifest()])
    assert result.returncode == 2
    assert "stdin:1: there is no namespace nowhere. Check the name, or add the Namespace" in result.stderr


def test_a_field_that_the_clusters_crd_lacks_is_refused_unless_the_file_brings_the_crd(kube, plan):
    class OldSpec(Model):
        size: int = 1

    class NewSpec(OldSpec):
        colour: str = "none"

    class Old(CustomResource, group="plan.ctrlfwk.com", version="v1", kind="Aging"):
        spec: OldSpec

    class New(CustomResource, group="plan.ctrlfwk.com", version="v1", kind="Aging"):
        spec: NewSpec

    class Next(Reconciler[New]):
        def get_resources(self, ctx):
            data = {"colour": ctx.custom_resource.spec.colour}
            return [ResourceBuilder(ctx, ConfigMap).with_name("c").with_mutator(lambda _: ConfigMap(data=data)).build()]

    kube.install(Old)
    file = [manifest("Aging", "demo", "plan.ctrlfwk.com/v1", spec={"colour": "red"})]
    refused = plan(Next(), file=file)
    assert refused.returncode == 2 and "spec.colour" in refused.stderr and "add the CRD" in refused.stderr

    form = plan.json(Next(), file=[*file, build_crd(New)], code=1)
    assert form["warnings"] == [] and diff_of(entries(form)[0])["data"][1] == {"colour": "red"}


def test_a_bundle_is_planned_though_its_crd_and_namespace_do_not_exist_yet(kube, plan, tmp_path):
    class Unborn(CustomResource, group="plan.ctrlfwk.com", version="v1"):
        spec: dict[str, str] = {}

    home = {"namespace": f"{kube.namespace}-new"}
    objects = [
        manifest("Unborn", "first", "plan.ctrlfwk.com/v1", metadata=home),
        manifest("ConfigMap", "settings", "v1", metadata=home, data={"a": "b"}),
        build_crd(Unborn),
        manifest("Namespace", home["namespace"], "v1"),
    ]
    (tmp_path / "VERSION").write_text("2")
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
    kube.install(Installation)
    form = plan.json(InstallationReconciler(tmp_path), file=[manifest("Installation", "demo")], code=1)
    assert [(entry["state"], bool(entry["notes"])) for entry in entries(form)] == [("create", False)] * 2 + [
        ("create", True)
    ] * 2
    assert kube.get(Namespace, home["namespace"]) is None

    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects[:2]))
    form = plan.json(InstallationReconciler(tmp_path), file=[manifest("Installation", "demo")], code=2)
    assert states(form) == {"ConfigMap/settings": "failed", "Unborn/first": "waiting"}


def test_an_edit_of_a_child_is_shown_undone_and_its_stale_copy_stays_masked(kube, plan):
    ready_widget(kube)
    kube.apply(credentials("second-user"), "credentials")
    form = plan.json(
        WidgetReconciler(),
        file=[manifest("ConfigMap", "demo-config", "v1", data={"username": "mine", "extra": "x"})],
        code=1,
    )
    assert diff_of(form["edits"][0]) == {"data.extra": (None, "x"), "data.username": ("***", "mine")}
    assert diff_of(entries(form)[1]) == {"data.username": ("***", "***")}


def test_an_immutable_field_shows_as_a_recreation_where_that_is_allowed(kube, plan):
    class Frozen(WidgetReconciler):
        def get_resources(self, ctx):
            wanted = ConfigMap(immutable=True, data=ctx.custom_resource.spec.config.data)
            return [
                ResourceBuilder(ctx, ConfigMap)
                .with_name("frozen")
                .with_mutator(lambda _: wanted)
                .with_recreate_on_immutable_change()
                .build()
            ]

    kube.install(Widget)
    kube.apply(credentials(), "credentials")
    settle(kube, Frozen(), kube.apply(widget(data={"a": "1"}), "demo"))
    entry = entries(plan.json(Frozen(), file=[widget_manifest(data={"a": "2"})], code=1))[1]
    assert (entry["state"], diff_of(entry)) == ("recreate", {"data.a": ("1", "2")})


def test_an_object_that_is_given_twice_alike_is_planned_once(kube, plan):
    kube.install(Widget)
    assert len(plan.json(WidgetReconciler(), file=[widget_manifest(), widget_manifest()], code=1)["edits"]) == 1


def test_the_servers_warning_is_logged_without_the_value_of_a_secret_in_the_file(kube, plan):
    env = [{"name": "hunter2hunter2"}] * 2  # The server warns of a variable that is given twice, by name.
    pod = {"spec": {"containers": [{"name": "a", "image": "a", "env": env}]}}
    kube.install(Widget)
    file = [manifest("PodTemplate", "it", "v1", template=pod), secret_manifest(password="hunter2hunter2")]
    assert plan(WidgetReconciler(), file=file).returncode == 1
    [line] = [line for line in kube.log if "The API server warns" in line]
    assert '"***"' in line and "hunter2" not in line


def test_a_file_in_a_version_that_was_only_promoted_is_planned(kube, plan):
    class Spec(Model):
        colour: str

    class Beta(CustomResource, group="plan.ctrlfwk.com", version="v1beta1", kind="Promoted"):
        spec: Spec

    class Promoted(CustomResource, group="plan.ctrlfwk.com", version="v1"):
        spec: Spec

    class Painter(Reconciler[Promoted]):
        def get_resources(self, ctx):
            data = {"colour": ctx.object.spec.colour}
            return [ResourceBuilder(ctx, ConfigMap).with_name("c").with_mutator(lambda _: ConfigMap(data=data)).build()]

    kube.install(Beta, Promoted)
    file = [manifest("Promoted", "demo", "plan.ctrlfwk.com/v1beta1", spec={"colour": "red"})]
    assert diff_of(entries(plan.json(Painter(), file=file, code=1))[0])["data"][1] == {"colour": "red"}


def test_a_file_in_a_converted_version_keeps_what_that_version_cannot_say(kube, plan):
    kube.run(BackupConversion())
    kube.apply(Backup(spec=BackupSpec(source_ref=SourceRef(name="old"), period_seconds=60, keep=7)), "demo")
    file = [manifest("Backup", "demo", "samples.ctrlfwk.com/v1alpha1", spec={"source": "new", "periodSeconds": 60})]

    form = plan.json([BackupReconciler(), BackupConversion()], file=file, code=1)
    assert diff_of(form["edits"][0]) == {"spec.sourceRef.name": ("old", "new")}
    assert entries(form)[0]["name"] == "new"

    refused = plan(BackupReconciler(), file=file)
    assert refused.returncode == 2 and "has no Conversion of Backup" in refused.stderr


def test_a_dependency_in_another_version_is_read_in_the_reconcilers(kube, plan):
    class Report(CustomResource, group="plan.ctrlfwk.com", version="v1"):
        pass

    class Data:
        backup: Backup

    class Reporter(Reconciler[Report, Data]):
        reads = (Backup,)

        def get_dependencies(self, ctx):
            return [DependencyBuilder(ctx, Backup).with_name("demo").with_output("backup").build()]

        def get_resources(self, ctx):
            def mutate(_):
                return ConfigMap(data={"source": ctx.data.backup.spec.source_ref.name})

            return [ResourceBuilder(ctx, ConfigMap).with_name("c").with_mutator(mutate).build()]

    kube.run(BackupConversion())
    kube.install(Report)
    file = [
        manifest("Backup", "demo", "samples.ctrlfwk.com/v1alpha1", spec={"source": "new", "periodSeconds": 60}),
        manifest("Report", "demo", "plan.ctrlfwk.com/v1"),
    ]
    form = plan.json([Reporter(), BackupConversion()], file=file, code=1)
    assert diff_of(entries(form)[-1])["data"][1] == {"source": "new"}

    refused = plan(Reporter(), file=file)
    assert refused.returncode == 2 and "has no Conversion of Backup" in refused.stderr


@pytest.mark.parametrize("listed", ["v2", "v2beta2"], ids=["served", "not served"])
def test_an_object_that_nothing_reads_may_be_in_any_version(kube, plan, listed):
    class Scaler(Reconciler[Widget]):
        reads = (GVK("autoscaling", listed, "HorizontalPodAutoscaler"),)

    kube.install(Widget)
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 2}
    done = plan(Scaler(), file=[manifest("HorizontalPodAutoscaler", "web", "autoscaling/v1", spec=spec)])
    assert done.returncode == 1, done.stderr
