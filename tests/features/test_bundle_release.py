"""A release as a project publishes it, with its own Namespace and with Jobs that are to run once."""

import json

import pytest

from ctrlfwk import Bundle
from ctrlfwk.kinds import ConfigMap, Job, Namespace
from tests.support.gadgets import gadget, live, offline_context, reconciler

TTL = {"ttlSecondsAfterFinished": 600}
FAILED = [{"type": name, "status": "True", "reason": "BackoffLimitExceeded"} for name in ("FailureTarget", "Failed")]


def job(image="one", metadata=None, **spec):
    pod = {"restartPolicy": "Never", "containers": [{"name": "it", "image": image}]}
    metadata = metadata or {"generateName": "migrate-"}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}, **spec}}


@pytest.fixture
def bundle(tmp_path):
    def write(*objects):
        (file := tmp_path / "release.json").write_text("\n".join(map(json.dumps, objects)))
        return Bundle(file)

    return write


def install(kube, release, customize=None):
    operator = kube.run(reconciler(resources=lambda ctx: release.resources(ctx, customize), owns=(release,)), rbac=True)
    return operator, gadget(kube)


def only_job(kube, other_than=None):
    def find():
        jobs = kube.list(Job)
        return len(jobs) == 1 and jobs[0].metadata.uid != (other_than and other_than.metadata.uid) and jobs[0]

    return kube.wait_until(find)


def recorded(kube, demo):
    return json.loads(live(kube, demo).metadata.annotations["inventory.ctrlfwk.com/gadget"]).get("jobs", [])


def test_a_generated_name_follows_the_content_and_fits_a_label(bundle):
    def name(obj, customize=None):
        [resource] = bundle(obj).resources(offline_context(), customize)
        return resource._resolve_key().name

    def mirror(_, obj):
        obj.get("spec")["template"]["spec"]["containers"][0]["image"] = "two"

    assert name(job()) == name(dict(reversed(job().items()))) == name(job(), lambda *_: None) != name(job("two"))
    assert name(job(), mirror) == name(job("two"))
    assert name(job(), lambda _, obj: setattr(obj.metadata, "name", "mine")) == "mine"
    assert name(job()) == "migrate-0f6486c6c1"  # Under another name, every cluster would run it again.
    assert len(name(job(metadata={"generateName": "x" * 100}))) == 63


@pytest.mark.parametrize(
    "made", [job(**TTL), job(), job(metadata={"name": "it"}, **TTL)], ids=["both", "no TTL", "named"]
)
def test_a_job_runs_once_for_each_release_and_not_again_once_it_is_removed(kube, bundle, made):
    operator, demo = install(kube, bundle(made))
    kube.roll_out(first := only_job(kube))
    kube.wait_for_ready(demo)
    kube.delete(first)
    operator.settle()
    operator.stop()
    operator, _ = install(kube, bundle(made))
    operator.settle()
    assert operator.writes == [] and kube.list(Job) == []
    kube.wait_for_ready(demo)
    operator.stop()

    before = recorded(kube, demo)
    operator, _ = install(kube, bundle(json.loads(json.dumps(made).replace('"one"', '"two"'))))
    kube.roll_out(only_job(kube))
    operator.settle()
    assert len(before) == len(recorded(kube, demo)) == 1 and recorded(kube, demo) != before


def test_an_earlier_releases_job_of_the_same_name_does_not_count_for_the_new_one(kube, bundle):
    operator, demo = install(kube, bundle(job("one", {"name": "it"}, **TTL)))
    kube.roll_out(first := only_job(kube))
    operator.stop()
    install(kube, bundle(job("two", {"name": "it"}, **TTL)))
    kube.wait_for_condition(demo, status=False, reason="ImmutableField")
    kube.delete(first)
    assert only_job(kube, other_than=first).spec.template.spec.containers[0].image == "two"


def test_a_namespace_that_exists_is_used_and_left_as_it_is(kube, bundle):
    before = kube.get(Namespace, kube.namespace)
    release = bundle(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": kube.namespace, "labels": {"release": "1"}}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}},
    )
    kube.run(reconciler(resources=release.resources))
    demo = kube.wait_for_ready(gadget(kube))
    assert kube.get(ConfigMap, "settings")
    kube.delete(demo)
    kube.wait_until_gone(demo)
    assert kube.get(Namespace, kube.namespace) == before
