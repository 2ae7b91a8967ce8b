"""What a test does to the cluster, as a user with kubectl would."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

from ctrlfwk._engine.report.conditions import by_type
from ctrlfwk._features.readiness.rules import usual_rule
from ctrlfwk._manager.election.leadership import Leadership
from ctrlfwk._manager.parts import Part
from ctrlfwk._model.documents.reader import read_documents
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.objects.status import Condition
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk.kinds import Event
from ctrlfwk.testing._clusters.workloads import is_on_delete, play_stateful_set, rolled_out_status
from ctrlfwk.testing._harness.diagnosis import events_about
from ctrlfwk.testing._harness.operator import Operator
from ctrlfwk.testing._harness.sandbox import Sandbox
from ctrlfwk.testing._safety.check import check_safety
from ctrlfwk.testing._safety.scenario import Scenario

__tracebackhide__ = True
_ObjectT = TypeVar("_ObjectT", bound=KubeObject)
_List = list


class Kube(Sandbox):
    """The fixture `kube`: a fresh namespace, an administrator's client, and waits. No method needs `await`.

    A wait fails after `timeout` seconds: 20 on the embedded cluster, and 60 on others. It fails at once if an operator
    dies or is refused by its RBAC. Time at a breakpoint does not count.
    """

    def new_namespace(self) -> str:
        """One more namespace for this test. Operators that are started afterwards serve it too."""
        return self._make_namespace(f"{self.namespace}-{len(self._namespaces)}")

    def run(
        self,
        *reconcilers: Part,
        rbac: bool | None = None,
        leadership: Leadership | None = None,
        **settings: Any,
    ) -> Operator:
        """Start an operator on this test's namespaces.

        Args:
            *reconcilers: What it runs. Webhooks and conversions among them are in effect when this returns.
            rbac: Whether it runs under its generated rules, or as an administrator. The default is the ini option
                `ctrlfwk_rbac`, which is true unless you set it.
            leadership: As for `Manager`.
            **settings: Fields of `Settings`. No `CTRLFWK_*` variable is read.
        """
        return self._run(reconcilers, settings, rbac=rbac, leadership=leadership)

    def check_safety(
        self,
        make: Callable[[], Reconciler[Any, Any] | Sequence[Part]],
        create: KubeObject | Path,
        *changes: "KubeObject | dict[str, Any] | Callable[[Kube], object]",
        given: "Sequence[KubeObject | Callable[[Kube], object]]" = (),
        outside: "Callable[[Kube], object] | None" = None,
        ignore: Sequence[str] = (),
        rbac: bool | None = None,
        timeout: float = 60,
        skip: Sequence[str] = (),
        invariants: "Sequence[Callable[[Kube], object]]" = (),
        explore: int | Sequence[dict[str, Any]] = 0,
        seed: int = 0,
    ) -> _List[str]:
        """Check that a reconciler settles, and survives crashes, missed events, stale caches, restores and the like.

        The scenario is to create an object, make each change, and delete it. It is played cleanly, and then once for
        each fault, in a namespace of its own. Functions get that trial's `Kube`. Objects with generated names are
        compared in the order of their creation.

        Args:
            make: Makes a new reconciler, or several, for each start of the operator. A class will do.
                Webhooks and conversions among them serve every namespace until the check ends, and never crash.
                Their own writes are not compared.
            create: The object to reconcile, or a YAML file with it and what it depends on. Without a name it is
                called `demo`. It must become Ready at some stage.
            *changes: Each is an object to apply, a merge patch of the object, or a function that acts.
                It may happen while the operator is down, so it must not wait for the operator.
            given: What exists beforehand, as objects or functions. Each trial makes it anew.
            outside: Gives the state of outside systems, as plain data, to be compared as well.
            ignore: Paths that may differ, as a failure prints them. `*` matches any text.
            rbac: As for `run`.
            timeout: The seconds that each stage may take to come to rest.
            skip: What to leave out: a kind of trial, such as `"copy"`, one trial by its name, or a field to explore,
                such as `"spec.schedule"`.
            invariants: Called after every write and outside effect. One fails if it raises, or gives something false
                other than `None`.
            explore: How many changes of the spec to make from the model, or the merge patches to try in their place.
            seed: Chooses the random ones among those changes.

        Returns:
            The name of each trial that was played.

        Raises:
            AssertionError: It names the fault, and shows the difference.
        """
        scenario = Scenario(
            make, create, changes, given, outside, ignore, rbac, timeout, skip, invariants, explore, seed
        )
        report = check_safety(self, scenario, partial(print, flush=True))
        print(*report.notes, sep="\n")
        if report.findings:
            raise AssertionError("\n\n".join(map(str, report.findings)))
        return report.trials

    def apply(self, obj: _ObjectT, name: str | None = None, *, namespace: str | None = None) -> _ObjectT:
        """Create or update an object, and give it as it is stored. `name` and `namespace` replace its own.

        A status that you give a built-in or external kind is written too, since its controller does not run here.
        """
        if isinstance(obj, KubeObject):
            given = {field: value for field, value in (("name", name), ("namespace", namespace)) if value}
            obj = obj.model_copy(update={"metadata": obj.metadata.model_copy(update=given)})
        return self._cluster.call(self._apply(_checked(obj)))

    def apply_yaml(self, source: str | Path, *, namespace: str | None = None) -> _List[Unstructured]:
        """Apply each object of a YAML text or file. `namespace` is for those that name none."""
        if isinstance(source, str) and re.fullmatch(r"\S+\.(ya?ml|json)", source):
            raise UsageError(f"apply_yaml takes a str as YAML text. For a file, pass Path({source!r}).")
        if isinstance(source, Path):
            documents = read_documents(source.read_bytes(), str(source))
        else:
            documents = read_documents(textwrap.dedent(source).encode(), "YAML")
        applied = []
        for document in documents:
            if document.object["kind"] == "CustomResourceDefinition":
                self._cluster.install_given(document.object)
            obj = Unstructured.from_wire(document.object)
            applied.append(self.apply(obj, namespace=obj.namespace or namespace))
        return applied

    @overload
    def get(self, kind: type[_ObjectT], name: str, *, namespace: str | None = None) -> _ObjectT | None: ...
    @overload
    def get(self, kind: GVK, name: str, *, namespace: str | None = None) -> Unstructured | None: ...
    def get(self, kind: Any, name: str, *, namespace: str | None = None) -> Any:
        """One object, or `None`."""
        return self._cluster.call(self._client.get(kind, name, namespace=namespace))

    @overload
    def list(
        self, kind: type[_ObjectT], *, namespace: str | None = None, selector: Selector | str = ""
    ) -> _List[_ObjectT]: ...
    @overload
    def list(
        self, kind: GVK, *, namespace: str | None = None, selector: Selector | str = ""
    ) -> _List[Unstructured]: ...
    def list(self, kind: Any, *, namespace: str | None = None, selector: Selector | str = "") -> Any:
        """The objects of a kind, sorted by name."""
        return self._cluster.call(self._client.list(kind, namespace=namespace, selector=selector))

    def patch(self, obj: _ObjectT, patch: Mapping[str, Any], *, status: bool = False) -> _ObjectT:
        """Send a JSON merge patch, as `kubectl patch --type=merge` does."""
        return self._cluster.call(self._client.patch(_checked(obj), patch, status=status))

    def delete(self, obj: KubeObject) -> None:
        """Begin an object's deletion. `wait_until_gone` sees it end."""
        self._cluster.call(self._client.delete(_checked(obj)))

    def events(self, obj: KubeObject) -> _List[Event]:
        """The events about an object, oldest first."""
        return self._cluster.call(events_about(self._client, _checked(obj)))

    def roll_out(self, workload: _ObjectT) -> _ObjectT:
        """Mark a Deployment, StatefulSet or DaemonSet as rolled out, a Job as complete, or a claim as bound.

        For a StatefulSet with `OnDelete` it makes each missing pod from the template, and has all be ready. So each
        call takes a rollout one pod further. On a cluster with nodes it writes nothing, and waits.
        """
        if self._cluster.has_nodes:
            return self.wait_for(workload, lambda it: not usual_rule(gvk_of(it), it.to_wire(), expects_ready=True))
        live = self.wait_for(workload, lambda _: True)
        if is_on_delete(wire := live.to_wire()):
            self._cluster.call(play_stateful_set(self._cluster.api, wire))
            return self.wait_for(workload, lambda _: True)
        return self.patch(live, {"status": rolled_out_status(wire, self._cluster.minor_version)}, status=True)

    def wait_for(self, obj: _ObjectT, check: Callable[[_ObjectT], object], *, timeout: float | None = None) -> _ObjectT:
        """Wait until the live object passes `check`, and give it."""

        def passing() -> _ObjectT | None:
            live = self._refresh(obj)
            return live if live and check(live) else None

        return self._wait(passing, f"{_subject(obj)} to pass the check", obj, timeout)

    def wait_for_condition(
        self,
        obj: KubeObject,
        type: str = "Ready",
        status: bool | Literal["True", "False", "Unknown"] = True,
        *,
        reason: str | None = None,
        timeout: float | None = None,
    ) -> Condition:
        """Wait until a condition has this status, and this reason if one is given, for the latest generation."""

        def found() -> Condition | None:
            live = self._refresh(obj, untyped=True)
            wire = by_type(live.to_wire().get("status")).get(type) if live else None
            if live and wire and wire.get("observedGeneration", live.metadata.generation) == live.metadata.generation:
                condition = Condition.from_wire(wire)
                return condition if condition.status == str(status) and reason in (None, condition.reason) else None
            return None

        what = f"{_subject(obj)} to have {type}={status}" + (f" ({reason})" if reason else "")
        return self._wait(found, what, obj, timeout)

    def wait_for_ready(self, obj: _ObjectT, *, timeout: float | None = None) -> _ObjectT:
        """Wait until it is Ready for its latest generation, and give it."""
        self.wait_for_condition(obj, timeout=timeout)
        return self.wait_for(obj, lambda _: True)

    def wait_until_gone(self, obj: KubeObject, *, timeout: float | None = None) -> None:
        """Wait until it exists no more."""
        self._wait(lambda: self._refresh(obj, untyped=True) is None, f"{_subject(obj)} to go", obj, timeout)

    def _refresh(self, obj: _ObjectT, *, untyped: bool = False) -> Any:
        kind = gvk_of(obj) if untyped or isinstance(obj, Unstructured) else type(obj)
        return self.get(kind, obj.name, namespace=obj.namespace or None)


def _subject(obj: KubeObject) -> str:
    return f"{gvk_of(_checked(obj)).kind} {obj.name}"


def _checked(obj: _ObjectT | None) -> _ObjectT:
    if obj is None:
        raise UsageError(
            "`kube` was given None, which is what `kube.get` gives for an object that is not there. "
            "To wait for one, use `kube.wait_until(lambda: kube.get(...))`."
        )
    if not isinstance(obj, KubeObject):
        given = f"the class {obj.__name__}" if isinstance(obj, type) else f"a {type(obj).__name__}"
        raise UsageError(f"`kube` was given {given}. Pass an object, such as ConfigMap(), or YAML to `apply_yaml`.")
    if not obj.name:
        raise UsageError(
            f'The {gvk_of(obj).kind} has no name. Write `kube.apply(obj, "name")`, and use the object that it gives.'
        )
    return obj
