"""What a test does to the cluster, as a user with kubectl would."""

import contextlib
import secrets
import textwrap
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from loguru import logger

from ctrlfwk._client.errors import ApiError
from ctrlfwk._deploy.crd import build_crds
from ctrlfwk._manager.log_sink import to_text
from ctrlfwk._manager.manager import Manager
from ctrlfwk._manager.settings import Settings
from ctrlfwk._model.custom_resource import CustomResource
from ctrlfwk._model.documents import read_documents
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.kube_object import KubeObject, gvk_of
from ctrlfwk._model.metadata import ObjectMeta
from ctrlfwk._model.selector import Selector
from ctrlfwk._model.status import Condition
from ctrlfwk._model.unstructured import Unstructured
from ctrlfwk._reconcile.client import Client
from ctrlfwk._reconcile.conditions import by_type
from ctrlfwk._reconcile.reconciler import Reconciler, kind_of
from ctrlfwk._runtime.redaction import Redactor
from ctrlfwk._runtime.tracker import Tracker
from ctrlfwk.kinds import Event, Namespace
from ctrlfwk.testing._cluster import Cluster
from ctrlfwk.testing._operator import Operator
from ctrlfwk.testing._rollout import rolled_out_status

_ObjectT = TypeVar("_ObjectT", bound=KubeObject)
_T = TypeVar("_T")
_List = list

_TIMEOUT_SECONDS = 20.0


class Kube:
    """The fixture `kube`: a fresh namespace, an administrator's client, and waits. No method needs `await`.

    Attributes:
        namespace: Where objects go that name none.
        log: The lines that were logged during this test.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.log: _List[str] = []
        self._cluster = cluster
        self._client = Client(Tracker(cluster.cache, None), self.namespace, "ctrlfwk-test", Redactor())
        self._operators: _List[Operator] = []
        self._namespaces: _List[str] = []
        self._kinds: set[GVK] = set()

    def __enter__(self) -> Self:
        self._make_namespace(self.namespace)
        self._sink = logger.add(lambda message: self.log.append(to_text(message.record)), format=lambda _: "")
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(logger.remove, self._sink)
            stack.callback(self._clean_up)
            for operator in self._operators:
                stack.callback(operator.stop)

    def new_namespace(self) -> str:
        """One more namespace for this test."""
        return self._make_namespace(f"{self.namespace}-{len(self._namespaces)}")

    def install(self, *models: type[CustomResource[Any]]) -> None:
        """Install these kinds' CRDs. `run` does it for the kinds that it reconciles."""
        self._cluster.install(build_crds(models))
        self._kinds.update(map(gvk_of, models))

    def run(self, *reconcilers: Reconciler[Any, Any], **settings: Any) -> Operator:
        """Start an operator on this test's namespaces. The keywords are fields of `Settings`."""
        return self._run(reconcilers, settings)

    def _run(self, reconcilers: Any, settings: dict[str, Any], wrap: Any = None) -> Operator:
        self.install(*dict.fromkeys(map(kind_of, reconcilers)))
        defaults: dict[str, Any] = {
            "kubeconfig": self._cluster.kubeconfig,
            "context": self._cluster.context,
            "namespace": self._namespaces,
            "leader_election_namespace": self.namespace,
            "graceful_shutdown_timeout": 2,
        }
        manager = Manager(*reconcilers, settings=Settings(**defaults | settings))
        self._operators.append(Operator(self, manager, wrap))
        return self._operators[-1]

    def apply(self, obj: _ObjectT, name: str | None = None) -> _ObjectT:
        """Create or update an object, and give it as it is stored. `name` spares you an `ObjectMeta`."""
        if name:
            obj = obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"name": name})})
        return self._cluster.call(self._client.apply(obj))

    def apply_yaml(self, source: str | Path) -> _List[Unstructured]:
        """Apply each object of a YAML text or file."""
        data, where = (
            (source.read_bytes(), str(source))
            if isinstance(source, Path)
            else (textwrap.dedent(source).encode(), "YAML")
        )
        applied = []
        for document in read_documents(data, where):
            if document.object["kind"] == "CustomResourceDefinition":
                self._cluster.install([document.object])
            applied.append(self.apply(Unstructured.from_wire(document.object)))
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
        return self._cluster.call(self._client.patch(obj, patch, status=status))

    def delete(self, obj: KubeObject) -> None:
        """Begin an object's deletion. `wait_until_gone` sees it end."""
        self._cluster.call(self._client.delete(obj))

    def events(self, obj: KubeObject) -> _List[Event]:
        """The events about an object, oldest first."""
        about = Selector.field("involvedObject.name").equals(obj.name) & Selector.field("involvedObject.kind").equals(
            gvk_of(obj).kind
        )
        return self.list(Event, namespace=obj.namespace or "default", selector=about)

    def roll_out(self, workload: _ObjectT) -> _ObjectT:
        """Mark a Deployment, StatefulSet or DaemonSet as rolled out, a Job as complete, or a claim as bound."""
        live = self.wait_for(workload, lambda _: True)
        return self.patch(live, {"status": rolled_out_status(live.to_wire())}, status=True)

    def wait_until(self, check: Callable[[], _T | None], what: str = "", *, timeout: float | None = None) -> _T:
        """Call `check` until it gives something true, and give that."""
        __tracebackhide__ = True
        return self._wait(check, what or "the check to pass", None, timeout)

    def wait_for(self, obj: _ObjectT, check: Callable[[_ObjectT], object], *, timeout: float | None = None) -> _ObjectT:
        """Wait until the live object passes `check`, and give it."""
        __tracebackhide__ = True

        def passing() -> _ObjectT | None:
            live = self._refresh(obj)
            return live if live and check(live) else None

        return self._wait(passing, f"{_subject(obj)} to pass the check", obj, timeout)

    def wait_for_condition(
        self,
        obj: KubeObject,
        type: str = "Ready",
        status: bool = True,
        *,
        reason: str | None = None,
        timeout: float | None = None,
    ) -> Condition:
        """Wait until a condition has this status, and this reason if one is given, for the latest generation."""
        __tracebackhide__ = True

        def found() -> Condition | None:
            live = self._refresh(obj, untyped=True)
            wire = by_type(live.to_wire().get("status")).get(type) if live else None
            if live and wire and wire.get("observedGeneration", live.metadata.generation) == live.metadata.generation:
                condition = Condition.from_wire(wire)
                return condition if condition.status == str(status) and reason in (None, condition.reason) else None
            return None

        return self._wait(
            found, f"{_subject(obj)} to have {type}={status}" + (f" ({reason})" if reason else ""), obj, timeout
        )

    def wait_for_ready(self, obj: _ObjectT, *, timeout: float | None = None) -> _ObjectT:
        """Wait until it is Ready for its latest generation, and give it."""
        __tracebackhide__ = True
        self.wait_for_condition(obj, timeout=timeout)
        return self.wait_for(obj, lambda _: True)

    def wait_until_gone(self, obj: KubeObject, *, timeout: float | None = None) -> None:
        """Wait until it exists no more."""
        __tracebackhide__ = True
        self._wait(lambda: self._refresh(obj, untyped=True) is None, f"{_subject(obj)} to go", obj, timeout)

    def _refresh(self, obj: _ObjectT, *, untyped: bool = False) -> Any:
        kind = gvk_of(obj) if untyped or isinstance(obj, Unstructured) else type(obj)
        return self.get(kind, obj.name, namespace=obj.namespace or None)

    def _wait(self, check: Callable[[], _T | None], what: str, obj: KubeObject | None, timeout: float | None) -> _T:
        __tracebackhide__ = True
        timeout = _TIMEOUT_SECONDS if timeout is None else timeout
        deadline, pause = time.monotonic() + timeout, 0.004
        while not (result := check()):
            if time.monotonic() > deadline:
                raise AssertionError(f"Waited {timeout:g} s for {what}.\n{self._diagnose(obj)}")
            time.sleep(pause)
            pause = min(pause * 1.5, 0.1)
        return result

    def _diagnose(self, obj: KubeObject | None) -> str:
        lines = []
        if obj and (live := self._refresh(obj, untyped=True)):
            conditions = by_type(live.to_wire().get("status")).values()
            lines += [
                "Conditions:",
                *(f"  {c['type']}={c.get('status')} {c.get('reason')}: {c.get('message')}" for c in conditions),
            ]
            lines += ["Events:", *(f"  {event.type} {event.reason}: {event.message}" for event in self.events(live))]
        elif obj:
            lines.append("It does not exist.")
        return "\n".join([*lines, "The operator's last lines:", *(f"  {line}" for line in self.log[-20:])])

    def _make_namespace(self, name: str) -> str:
        self.apply(Namespace(metadata=ObjectMeta(name=name)))
        self._namespaces.append(name)
        return name

    def _clean_up(self) -> None:
        """No operator is left to remove a finalizer, and a later one must not meet this test's objects."""
        for gvk in self._kinds:
            for namespace in self._namespaces:
                with contextlib.suppress(ApiError):
                    for obj in self.list(gvk, namespace=namespace):
                        with contextlib.suppress(ApiError):
                            self.delete(obj)
                            if obj.metadata.finalizers:
                                self.patch(obj, {"metadata": {"finalizers": None}})


def _subject(obj: KubeObject) -> str:
    return f"{gvk_of(obj).kind} {obj.name}"
