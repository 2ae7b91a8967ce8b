"""Programs that were written for a release, on today's code."""

import runpy
import subprocess
import sys

import pytest
import yaml

from ctrlfwk import Reconciler
from ctrlfwk.kinds import ConfigMap, Deployment, Job, Namespace, Secret, ServiceAccount
from ctrlfwk.testing._harness.webhooks import wait_until_called
from tests.release.format_2 import operator as format_2
from tests.support.program import Program
from tests.support.webhook_port import free_port

SAMPLES = {"Widget": "widget.py", "WebApp": "webapp.py", "Installation": "bundle/__init__.py"}


@pytest.fixture
def _ctrlfwk_rbac():
    return True


@pytest.mark.parametrize("released", ["1.0", "1.1"], indirect=True)
def test_the_released_samples_go_on_from_where_the_released_code_stopped_with_no_write(kube, embedded, released):
    names = {}
    for file in SAMPLES.values():
        names |= runpy.run_path(str(released / "samples" / file))
    kube.install(*(names[kind] for kind in SAMPLES))
    kube.apply(Secret(string_data={"username": "ada", "password": "correct-horse", "dsn": "postgres://db"}), "used")
    specs = {
        "Widget": {"secretRef": {"name": "used"}},
        "WebApp": {"image": "example.com/shop:1", "databaseRef": {"name": "used"}},
        "Installation": {},
    }
    owners = [kube.apply(names[kind](spec=spec), kind.lower()) for kind, spec in specs.items()]

    command = [sys.executable, "-m", "ctrlfwk", "run", "samples.widget", "samples.webapp", "samples.bundle"]
    with Program(*command, "--kubeconfig", embedded.kubeconfig, "--namespace", kube.namespace, cwd=released):
        kube.roll_out(kube.wait_until(lambda: kube.get(Deployment, "webapp"), timeout=90))
        for owner in owners:
            kube.wait_for_ready(owner)

    operator = kube.run(*(names[f"{kind}Reconciler"]() for kind in SAMPLES))
    operator.settle()
    assert operator.writes == []

    kube.patch(kube.get(Secret, "used"), {"stringData": {"username": "grace"}})
    kube.wait_for(kube.get(ConfigMap, "widget-config"), lambda now: now.data == {"username": "grace"})
    for owner in owners:
        kube.delete(owner)
        kube.wait_until_gone(owner)
    assert kube.get(Secret, "used").metadata.annotations == {}


def test_the_timer_job_conversion_foreign_owner_and_fields_that_1_1_left_are_taken_over(kube, embedded, released):
    files = [*(released / f"samples/{name}.py" for name in ("backup", "replicator", "reloader")), format_2.__file__]
    names = {name: value for file in files for name, value in runpy.run_path(str(file)).items()}
    parts = ["BackupReconciler", "BackupWebhook", "BackupConversion", "Replicator", "Reloader"]
    parts += ["Curator", "HeirloomConversion", "HeirloomWebhook"]
    far, group = kube.new_namespace(), "samples.ctrlfwk.com"
    kube.patch(kube.get(Namespace, far), {"metadata": {"labels": {f"{group}/accept-copies": "", "far": far}}})
    source = kube.apply(Secret(metadata={"annotations": {f"{group}/replicate-to": f"far={far}"}}), "source")
    kube.apply(ConfigMap(data={"theirs": ""}), "shared")
    container = {"name": "shop", "image": "example.com/shop", "envFrom": [{"secretRef": {"name": "source"}}]}
    pods = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pods}
    shop = kube.apply(Deployment(metadata={"annotations": {f"{group}/reload": "true"}}, spec=spec), "shop")

    targets = ["samples.backup", "samples.replicator", "samples.reloader", format_2.__file__]
    command, url = [sys.executable, "-m", "ctrlfwk"], f"--webhook-url=https://127.0.0.1:{free_port()}"
    crds = subprocess.check_output([*command, "crds", *targets, url], cwd=released, text=True)
    kube._cluster.install(list(yaml.safe_load_all(crds)))
    command += ["run", *targets, url, "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace, "-n", far]
    settings = {"leader_election_namespace": kube.namespace, "leader_election_id": "handover"}
    command += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    with Program(*command, cwd=released):
        kube.wait_for(shop, lambda now: now.spec.template.metadata.annotations, timeout=90)
        kube._cluster.call(wait_until_called(kube._cluster.cache.api, kube.namespace))
        old = names["BackupV1Alpha1"](spec={"source": "shared", "periodSeconds": 3600})
        owners = [kube.apply(names["Heirloom"](spec={}), "heirloom"), kube.apply(old, "backup")]
        kube.patch(kube.get(names["Backup"], "backup"), {"spec": {"keep": 7}})
        job = kube.roll_out(kube.wait_until(lambda: kube.get(Job, "once")))
        for owner in owners:
            kube.wait_for_ready(owner)
        kube.delete(job)
        copy = kube.wait_until(lambda: kube.get(Secret, "source", namespace=far))

    made = {name: names[name]() for name in parts}
    operator = kube.run(*made.values(), namespace=[kube.namespace, far], **settings)
    operator.settle()
    written = {call.resource for call in operator.writes if call.namespace}  # The rest is for the webhooks' new port.
    assert written == {"backups/status", "heirlooms/status"}  # The second copy of each record.
    backup = kube.get(names["Backup"], "backup")
    assert (made["Curator"].runs, kube.get(Job, "once"), backup.status.taken, backup.spec.keep) == ([], None, 1, 7)
    assert kube.apply(old, "backup").spec.source == "shared" and kube.get(names["Backup"], "backup").spec.keep == 7

    kube.patch(shop, {"metadata": {"annotations": {f"{group}/reload": None}}})
    kube.wait_for(shop, lambda now: not now.spec.template.metadata.annotations)
    for owner in (source, *owners):
        kube.delete(owner)
    for each in (copy, *owners):
        kube.wait_until_gone(each)
    assert kube.get(ConfigMap, "shared").data == {"theirs": ""}


UNNAMED = """
from ctrlfwk import Reconciler, ResourceBuilder, steps
from ctrlfwk.kinds import ConfigMap, Secret, ServiceAccount

class Accounts(Reconciler[ServiceAccount]):
    selector = "served"
    owns, patches = (ConfigMap,), (Secret, ServiceAccount)
    names, cleaned = ["kept", "dropped"], []

    def get_steps(self, ctx):
        return [steps.finalizer("tidy", lambda ctx: self.cleaned.append(ctx.object.name)), steps.reconcile_resources()]

    def get_resources(self, ctx):
        name = ctx.object.name
        shared = ResourceBuilder(ctx, Secret).with_name("shared").with_fields_only()
        children = [ResourceBuilder(ctx, ConfigMap).with_name(f"{name}-{each}").build() for each in self.names]
        return [*children, shared.with_mutator(lambda _: Secret(string_data={name: "x"})).build()]
"""


def test_what_1_1_stored_under_a_default_name_is_found_by_its_operator_and_by_no_other(
    kube, embedded, released, tmp_path
):
    (file := tmp_path / "accounts.py").write_text(UNNAMED)
    shared = kube.apply(Secret(), "shared")
    stays, goes = (kube.apply(ServiceAccount(metadata={"labels": {"served": ""}}), name) for name in ("stays", "goes"))
    command = [sys.executable, "-m", "ctrlfwk", "run", file, "--kubeconfig", embedded.kubeconfig, "-n", kube.namespace]
    with Program(*command, cwd=released):
        kube.wait_for(shared, lambda now: len(now.data or ()) == 2, timeout=90)

    class Stranger(Reconciler[ServiceAccount]):
        selector, owns = "served", (ConfigMap,)

    stranger = kube.run(Stranger())
    stranger.settle()
    stranger.stop()
    assert stranger.writes == []

    kube.delete(goes)
    (made := runpy.run_path(str(file))["Accounts"]()).names = ["kept"]
    kube.run(made)
    kube.wait_until(lambda: [each.name for each in kube.list(ConfigMap)] == ["stays-kept"])
    stays = kube.wait_for(stays, lambda now: "serviceaccount.ctrlfwk.com/tidy" not in now.metadata.finalizers)
    assert (made.cleaned, list(kube.get(Secret, "shared").data)) == (["goes"], ["stays"])
    kube.delete(stays)
    kube.wait_until_gone(stays)
    assert (made.cleaned, kube.get(Secret, "shared").data) == (["goes", "stays"], None)
