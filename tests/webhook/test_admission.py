import asyncio
import json
import threading
from datetime import timedelta

import pytest
from pydantic import model_validator

from ctrlfwk import GVK, ApiError, CustomResource, Deny, Duration, Model, Selector, Unstructured, Webhook
from ctrlfwk.kinds import ConfigMap, Container, ObjectMeta, Pod, Secret


class RangeSpec(Model):
    low: int = 0
    high: int = 10

    @model_validator(mode="after")
    def _is_in_order(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


class Range(CustomResource, group="admission.test", version="v1"):
    spec: RangeSpec


class RangeRules(Webhook[Range]):
    pass


class Sidecar(Webhook[Pod]):
    def mutate(self, request):
        containers = request.object.spec.containers
        if all(each.name != "proxy" for each in containers):
            containers.insert(0, Container(name="proxy", image="example.com/proxy:1"))


def pod(**metadata):
    return Pod(metadata=ObjectMeta(**metadata), spec={"containers": [{"name": "web", "image": "example.com/web:1"}]})


def images(kube, **metadata):
    return [each.name for each in kube.apply(pod(**metadata)).spec.containers]


def test_a_webhook_with_no_method_refuses_what_the_model_refuses_and_lets_a_stored_misfit_be_mended(kube):
    kube.install(Range)
    misfit = Unstructured(apiVersion="admission.test/v1", kind="Range", spec={"low": 11})
    stored = kube.apply(misfit, "stored")
    seen = []

    class Watcher(Webhook[Range]):
        operations, reads = ("UPDATE",), (Range,)

        async def validate(self, request):
            seen.extend(each.spec.low for each in (request.old_object, *await request.client.list(Range)))

    kube.run(RangeRules(), Watcher())
    with pytest.raises(ApiError, match=r"range-rules.*spec: Value error, low is above high") as refusal:
        kube.apply(misfit, "new")
    assert refusal.value.code == 422
    assert kube.patch(stored, {"spec": {"low": 1}}).get("spec", "low") == 1
    assert set(seen) == {11} and len(seen) >= 2


def test_a_pod_gets_its_sidecar_except_in_kube_system(kube):
    home = kube.new_namespace()
    kube.run(Sidecar(), namespace=[], leader_election_namespace=home)
    assert images(kube, name="web") == ["proxy", "web"]
    assert images(kube, name="web", namespace=home) == ["proxy", "web"]
    assert images(kube, name=kube.namespace, namespace="kube-system") == ["web"]


def test_a_mutation_sees_what_a_later_one_added(kube):
    class Counter(Webhook[Pod]):
        async def mutate(self, request):
            request.object.metadata.labels["containers"] = str(len(request.object.spec.containers))

    kube.run(Counter(), Sidecar())
    assert kube.apply(pod(name="web")).metadata.labels == {"containers": "2"}


def test_selectors_choose_the_objects_and_the_namespaces(kube):
    class Chosen(Sidecar):
        selector = Selector("tier in (web),size>1") & Selector.annotation("proxy").equals("yes, please")
        namespace_selector = "mesh"

    meshed = kube.new_namespace()
    kube.apply_yaml(f"{{apiVersion: v1, kind: Namespace, metadata: {{name: {meshed}, labels: {{mesh: a}}}}}}")
    kube.run(Chosen())
    wanted = {"labels": {"tier": "web", "size": "2"}, "annotations": {"proxy": "yes, please"}, "namespace": meshed}
    assert images(kube, name="all", **wanted) == ["proxy", "web"]
    for name, change in {
        "label": {"labels": {"tier": "db", "size": "2"}},
        "number": {"labels": {"tier": "web", "size": "1"}},
        "annotation": {"annotations": {}},
        "namespace": {"namespace": kube.namespace},
    }.items():
        assert images(kube, name=name, **wanted | change) == ["web"], name


def test_a_request_tells_who_does_what_and_a_warning_reaches_the_user(kube, kubectl):
    seen = []

    class Recorder(Webhook[Unstructured]):
        kind = GVK("admission.test", "v1", "Range")
        operations = ("create", "update", "delete")
        subresources = ("status",)

        async def validate(self, request):
            lows = [each and each.get("spec", "low") for each in (request.old_object, request.object)]
            seen.append((request.operation, request.subresource, *lows, request.user.username, request.dry_run))
            request.warn("mind\nthe gap")

    kube.install(Range)
    kube.run(Recorder())
    text = json.dumps(Range(metadata=ObjectMeta(name="a"), spec=RangeSpec(low=1)).to_wire())
    dry = kubectl.run("create", "-f-", "--dry-run=server", "--as=ada", "--as-group=system:masters", stdin=text)
    assert dry.stderr == "Warning: mind the gap\n"
    made = kube.patch(kube.apply(Range(spec=RangeSpec(low=1)), "a"), {"spec": {"low": 2}})
    kube.patch(made, {"status": {"conditions": [{"type": "A", "status": "True"}]}}, status=True)
    kube.delete(made)
    # The server may first try a write on what its cache shows, and then asks again.
    assert list({(each[:2], each[-1]): each for each in seen}.values()) == [
        ("CREATE", "", None, 1, "ada", True),
        ("CREATE", "", None, 1, "admin", False),
        ("UPDATE", "", 1, 2, "admin", False),
        ("UPDATE", "status", 2, 2, "admin", False),
        ("DELETE", "", 2, 2, "admin", False),
    ]


def test_an_exception_tells_the_user_nothing_and_the_log_all_but_the_secret(kube, kubectl):
    class Careless(Webhook[Secret]):
        def validate(self, request):
            password = request.object.text("password")
            request.warn(f"saw {password}")
            raise Deny(f"{password} is weak") if request.object.name == "denied" else KeyError(f"lost {password}")

    kube.run(Careless())
    failed, denied = (
        kubectl.run("create", "secret", "generic", name, "--from-literal=password=hunter22", check=False).stderr
        for name in ("failed", "denied")
    )
    log = "\n".join(kube.log)
    assert "Careless.validate failed. The operator's log has more" in failed and "KeyError" not in failed
    assert "Warning: saw ***" in denied and "*** is weak" in denied
    assert "KeyError: 'lost ***'" in log and "Traceback" in log and failed.split()[-1].rstrip(".") in log
    assert "hunter22" not in failed + denied + log


def test_a_method_that_hangs_is_cut_off_before_the_api_server_gives_up(kube, kubectl):
    release = threading.Event()

    class Blocked(Webhook[ConfigMap]):
        timeout, failure_policy = 2, "Ignore"

        def validate(self, request):
            release.wait()

    class Waiting(Webhook[ConfigMap]):
        timeout = 2

        async def validate(self, request):
            await asyncio.Event().wait()

    kube.run(Blocked(), Waiting())
    said = kubectl.run("create", "configmap", "a", check=False).stderr
    release.set()
    assert "Warning: Blocked.validate took too long" in said
    assert "denied the request: Waiting.validate took too long" in said


def test_the_client_writes_only_where_the_author_asks_and_never_in_a_dry_run(kube, kubectl):
    class Reader(Webhook[Range]):
        reads = (ConfigMap,)
        selector = "reader"

        async def validate(self, request):
            await request.client.apply(ConfigMap(metadata=ObjectMeta(name=request.object.name)))

    class Writer(Reader):
        writes = (ConfigMap,)
        selector = "!reader"

    def create(name, *flags, **labels):
        text = json.dumps(Range(metadata=ObjectMeta(name=name, labels=labels)).to_wire())
        return kubectl.run("create", "-f-", *flags, stdin=text, check=False).returncode

    kube.run(Reader(), Writer())
    assert [create("refused", reader="yes"), create("dry", "--dry-run=server"), create("real")] == [1, 0, 0]
    assert [each.name for each in kube.list(ConfigMap)] == ["real"]
    assert any("request.client only reads" in line for line in kube.log)


def test_a_mutation_stores_what_it_assigned_and_nothing_that_the_model_only_read(kube):
    class Step(Model):
        name: str | None = None
        wait: Duration
        retries: int = 3
        note: str = ""

    class PlanSpec(Model):
        steps: list[Step]
        mode: str = "safe"

    class Plan(CustomResource, group="theirs.test", version="v1", external=True):
        spec: PlanSpec

    class Notes(Webhook[Plan]):
        def mutate(self, request):
            request.object.spec.steps[0].note = "first"
            request.object.spec.mode = "safe"
            if len(request.object.spec.steps) == 1:
                request.object.spec.steps.append(Step(wait=timedelta(seconds=1)))

    kube.run(Notes())
    stored = kube.apply(Unstructured(apiVersion="theirs.test/v1", kind="Plan", spec={"steps": [{"wait": "90s"}]}), "a")
    assert (stored.get("spec", "steps", 0), stored.get("spec", "mode")) == ({"wait": "90s", "note": "first"}, "safe")
