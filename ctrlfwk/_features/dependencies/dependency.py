"""A dependency reads its object, and decides whether the reconcile may go on."""

from typing import Any, ClassVar

from ctrlfwk._client.errors import UnknownKind
from ctrlfwk._engine.context.client import load
from ctrlfwk._engine.outcome.blocker import Blocker, Severity
from ctrlfwk._engine.outcome.results import DependencyResult, StepResult
from ctrlfwk._engine.primary.metadata_keys import DEPENDENCIES_FINALIZER
from ctrlfwk._engine.record.places import Place, places_section
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._engine.steps.builder import Declaration, check_all_built
from ctrlfwk._engine.steps.outputs import await_producers
from ctrlfwk._engine.steps.step import Step
from ctrlfwk._features.readiness.judge import judge
from ctrlfwk._model.errors import TerminalError, UsageError
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.selectors.selector import Selector, describe, to_selector
from ctrlfwk._model.wire import Json

DEPENDENCIES = places_section("dependencies", lambda *_: [DEPENDENCIES_FINALIZER])
"""Those that may have the owner's managed-by entry."""


class Dependency(Declaration):
    """An object that the operator consumes and never creates. `DependencyBuilder.build` makes one. It is a step too."""

    _optional: bool = False
    _managed_by: bool = False
    _watch: bool = False
    _is_list: ClassVar[bool] = False

    def _as_step(self) -> Step:
        return DependencyStep(self)

    async def _resolve(self, state: ReconcileState) -> DependencyResult:
        """Every failure comes back as a blocker, so that the other dependencies are still tried."""
        result, found = DependencyResult(self, self._gvk, self._is_list, not self._optional), None
        state.unknowns.has_met_absence = False
        if self._optional or state.primary.is_deleted:
            state.set_output(self, None)
        try:
            await state.call_hook(self._before)
            found = await self._read(state, result)
            result.is_awaited = bool(result.blockers) and not state.primary.is_deleted
        except Exception as error:
            result.blockers.append(self._explain(state, error, result.key))
        try:
            await state.call_hook(self._after, found)
        except Exception as error:
            result.blockers.append(self._explain(state, error, result.key))
        return result

    async def _read(self, state: ReconcileState, result: DependencyResult) -> object:
        """Gives what the after hook is to get."""
        result.key, absence, wire = self._resolve_key(), "it does not exist", None
        watch = self._watch or (self._managed_by and state.profile.watch_dependencies)
        try:
            endpoint, result.key = await state.session.locate(self._gvk, result.key, watch=watch)
            wire = await state.session.read(endpoint, result.key, watch=watch)
            # Recorded now, it is stored by the same write as the children, and needs none of its own.
            if self._managed_by and (place := Place.of(self._gvk, result.key)) not in state.record[DEPENDENCIES]:
                state.record[DEPENDENCIES] = {**state.record[DEPENDENCIES], place: False}
        except UnknownKind as error:
            absence = str(error)
        result.was_read = True
        if wire is None:
            if not (self._optional or state.primary.is_deleted):
                message = f"Waiting for {self._describe(result.key)}: {absence}"
                result.blockers.append(Blocker(Severity.WAIT, "DependencyNotFound", message))
            return None
        result.found.append(wire)
        state.set_output(self, obj := load(self._model, wire))
        await self._judge(state, result, wire, obj)
        return obj

    async def _judge(self, state: ReconcileState, result: DependencyResult, wire: Json, obj: KubeObject) -> None:
        is_awaited = bool(self._is_ready) if self._wait is None else self._wait
        if is_awaited and not state.primary.is_deleted:
            is_first = not result.blockers  # Of a list only that one gets a reason, since each costs a request.
            if blocker := await judge(self, wire, obj, state.session, expects_ready=True, with_reason=is_first):
                result.blockers.append(blocker)

    def _explain(self, state: ReconcileState, error: Exception, key: ObjectKey | None) -> Blocker:
        rbac_list = "annotates" if self._managed_by else "reads"
        return state.explain(error, self._gvk.kind, rbac_list).about(self._describe(key))


class DependencyList(Dependency):
    _selector: Any = Selector()
    """A user's selector that cannot be parsed is reported when its turn comes, like any dependency that fails."""
    _everywhere: bool = False
    _at_least: int = 0
    _is_list = True

    def _describe(self, key: ObjectKey | None) -> str:
        subject = f"the {self._gvk.kind} list" if key is None or not key.name else f"{self._gvk.kind} {key}"
        return f"{self._identifier} ({subject})" if self._identifier else subject

    async def _read(self, state: ReconcileState, result: DependencyResult) -> object:
        """A list that cannot be read is never given as an empty one."""
        session, subject = state.session, self._describe(None)
        try:
            selector = to_selector(self._selector)
        except UsageError as error:
            raise TerminalError(str(error)) from None
        try:
            endpoint = await session.discovery.find(self._gvk)
            namespace = self._namespace if endpoint.namespaced and not self._everywhere else ""
            if endpoint.namespaced and not (namespace or self._everywhere):
                raise TerminalError("It is given no namespace. Use with_namespace or with_all_namespaces.")
            result.found = await session.select(endpoint, namespace, selector)
        except UnknownKind as error:
            result.blockers.append(Blocker(Severity.WAIT, "DependencyNotFound", f"Waiting for {subject}: {error}"))
            return None
        result.was_read = True
        state.set_output(self, objects := [load(self._model, wire) for wire in result.found])
        if len(objects) < self._at_least:
            found = f"{len(objects)} of at least {self._at_least} match {describe(selector)}"
            message = f"Waiting for {subject}: {session.redactor.clean(found)}"
            result.blockers.append(Blocker(Severity.WAIT, "DependencyNotFound", message))
        for wire, obj in zip(result.found, objects, strict=True):
            await self._judge(state, result, wire, obj)
        return objects


class DependencyStep(Step[Any]):
    """Resolves one dependency, or with `None` all that `get_dependencies` gives."""

    _role = "dependency"

    def __init__(self, dependency: Dependency | None) -> None:
        self.name = "resolve_dependency" if dependency else "resolve_dynamic_dependencies"
        self._dependency, self._dry_run_safe = dependency, True

    def _unreached(self) -> StepResult:
        return StepResult(self.name, self._role, subject=self._dependency._describe(None) if self._dependency else "")

    async def _run(self, state: ReconcileState, result: StepResult) -> None:
        await self._observe(state, result)
        if result.blockers:
            result.blockers = await_producers(result.dependencies)

    async def _observe(self, state: ReconcileState, result: StepResult) -> None:
        declared = [self._dependency] if self._dependency else state.profile.author.get_dependencies(state.ctx)
        for dependency in check_all_built(declared, Dependency, "get_dependencies"):
            result.dependencies.append(resolved := await dependency._resolve(state))
            result.blockers += resolved.blockers
