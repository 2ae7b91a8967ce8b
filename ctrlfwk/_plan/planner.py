"""Makes a plan: stages the file, finds the objects, and takes each through its reconcilers as a dry run."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrlfwk._client.api import connect
from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.login import Login
from ctrlfwk._deploy.crd.definition import build_crd
from ctrlfwk._deploy.crd.installation import CRD
from ctrlfwk._model.documents.reader import Document
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import GVK, ObjectKey, parse_gvk
from ctrlfwk._model.kube_object import gvk_of
from ctrlfwk._model.model import Json
from ctrlfwk._plan import subjects
from ctrlfwk._plan.diff import compare
from ctrlfwk._plan.edit import Edit, stage_documents
from ctrlfwk._plan.forecast import UNCHECKED, forecast
from ctrlfwk._plan.guard import Guard
from ctrlfwk._plan.masking import Masker, digest_of, learn
from ctrlfwk._plan.result import Entry, ObjectPlan, Plan
from ctrlfwk._plan.schema import missing_fields, schema_of
from ctrlfwk._plan.stage import Identity, Stage, identify
from ctrlfwk._reconcile.executor import Executor, Workshop
from ctrlfwk._reconcile.finding import State
from ctrlfwk._reconcile.inventory import INVENTORY, decode
from ctrlfwk._reconcile.pause import PAUSE
from ctrlfwk._reconcile.reconciler import Reconciler, check_together, kind_of
from ctrlfwk._reconcile.run import Run
from ctrlfwk._runtime.log import LogScope, format_traceback, log, log_scope
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.store import key_of
from ctrlfwk._runtime.tracker import Tracker

_TIMEOUT_SECONDS = 300.0
_AT_ONCE = 8


@dataclass
class _Rehearsal:
    """What one object's reconcilers came to."""

    identity: Identity
    plans: list[ObjectPlan] = field(default_factory=list)
    reads: set[Identity] = field(default_factory=set)
    secrets: list[Json] = field(default_factory=list)


async def make_plan(
    reconcilers: Sequence[Reconciler[Any, Any]],
    login: Login,
    *,
    subject: str | None = None,
    documents: Sequence[Document] = (),
    namespace: str | None = None,
) -> Plan:
    """Plan the `documents`, or the `subject` (KIND/NAME, or KIND for all of it), or else every object."""
    check_together(reconcilers)
    try:
        async with connect(login, Guard) as api:
            planner = _Planner(reconcilers, Stage(api), namespace)
            return await (planner.plan_documents(documents) if documents else planner.plan_live(subject))
    finally:
        await login.close()


class _Planner:
    def __init__(self, reconcilers: Sequence[Reconciler[Any, Any]], stage: Stage, namespace: str | None) -> None:
        self._reconcilers = reconcilers
        self._stage = stage
        self._namespace = namespace
        self._workshop = Workshop(stage, Observer(), timeout=_TIMEOUT_SECONDS, dry_run=True)
        self._models = {gvk_of(model): model for model in map(kind_of, reconcilers)}
        self._schemas = {
            gvk: schema
            for gvk, model in self._models.items()
            if model.__definition__ and (schema := schema_of(build_crd(model)["spec"], gvk.version))
        }
        self._file_secrets: list[Json] = []
        self._warnings: list[str] = []

    async def plan_live(self, subject: str | None) -> Plan:
        word, slash, name = (subject or "").partition("/")
        if slash and not (word and name):
            raise UsageError(f"{subject!r} names no object. Write KIND/NAME, as in widget/demo.")
        kinds = list(self._models)
        if word:
            kinds = await subjects.kinds_called(self._stage, word, list(self._models.values()))
        wires = []
        for gvk in kinds:
            await subjects.require(self._stage, gvk)
            await self._check_crd(gvk)
            if name:
                wires.append(await subjects.get_object(self._stage, gvk, name, self._namespace))
            else:
                wires += await self._list(gvk)
        if not wires:
            where = f"the namespace {self._namespace}" if self._namespace else "any namespace"
            self._warnings.append(f"There is no {' or '.join(gvk.kind for gvk in kinds)} in {where}.")
        return Plan([], [plan for each in await self._rehearse_all(wires) for plan in each.plans], self._warnings)

    async def plan_documents(self, documents: Sequence[Document]) -> Plan:
        await self._check_kinds(documents)
        edits = await stage_documents(self._stage, documents, self._namespace, self._schemas)
        self._file_secrets = [wire for wire in self._stage.seen if wire.get("kind") == "Secret"]
        owners = [edit for edit in edits if edit.gvk in self._models]
        others = [edit for edit in edits if edit.gvk not in self._models]
        # An edit of one object matters to whatever reads it, which only a dry run of each can tell.
        changed = {edit.identity for edit in edits if _state(edit) != "unchanged"}
        named = {edit.identity for edit in owners}
        wires = [edit.after for edit in owners]
        if others or any(self._is_used(edit.gvk) for edit in owners if edit.identity in changed):
            wires += [wire for wire in await self._bystanders(edits) if _identity(wire) not in named]
        watched = changed | {edit.identity for edit in others}
        rehearsals = [
            each
            for each in await self._rehearse_all(wires)
            if each.identity in named or each.reads & watched or self._is_redefined(each.identity)
        ]
        for gvk in self._models:
            if any(each.identity[:2] == (gvk.group, gvk.kind) for each in rehearsals):
                await self._check_crd(gvk)
        reads = {identity for each in rehearsals for identity in each.reads}
        seen = [*self._file_secrets, *(secret for each in rehearsals for secret in each.secrets)]
        entries = [self._entry(edit, seen, is_read=edit.identity in reads) for edit in edits]
        return Plan(entries, [plan for each in rehearsals for plan in each.plans], self._warnings)

    async def _check_kinds(self, documents: Sequence[Document]) -> None:
        has_crds = any(document.object["kind"] == CRD.kind for document in documents)
        for document in documents:
            given = parse_gvk(document.object["apiVersion"], document.object["kind"])
            versions = [gvk for gvk in self._models if (gvk.group, gvk.kind) == (given.group, given.kind)]
            if versions and given not in versions:
                raise UsageError(
                    f"{document.source}:{document.line}: the reconciler works on {versions[0].api_version}, "
                    f"and this {given.kind} is in {given.api_version}. Write it in the reconciler's version."
                )
            if versions and not has_crds:
                await subjects.require(self._stage, given)

    async def _list(self, gvk: GVK) -> list[Json]:
        try:
            return await subjects.list_objects(self._stage, gvk, self._namespace)
        except ApiError as error:
            if error.code != 403 or self._namespace:
                raise
            raise UsageError(f"You may not list {gvk.kind} in all namespaces (403). Name one with -n.") from None

    async def _bystanders(self, edits: Sequence[Edit]) -> list[Json]:
        wires = []
        for gvk in self._models:
            try:
                wires += await subjects.list_objects(self._stage, gvk, self._namespace)
            except ApiError as error:
                if error.code != 403 or self._namespace:
                    raise
                self._warnings.append(
                    f"You may not list {gvk.kind} everywhere, so only the file's namespaces are covered."
                )
                for namespace in sorted({edit.key.namespace for edit in edits} - {""}):
                    wires += await subjects.list_objects(self._stage, gvk, namespace)
        return wires

    def _is_used(self, gvk: GVK) -> bool:
        """Whether objects of this reconciled kind can be dependencies or resources too."""
        kinds = (kind for each in self._reconcilers for kind in (*each.reads, *each.annotates, *each.owns))
        return any(gvk_of(kind).kind == gvk.kind for kind in kinds if isinstance(kind, type | GVK))

    def _is_redefined(self, identity: Identity) -> bool:
        return self._stage.definition_of(GVK(identity.group, "", identity.kind)) is not None

    async def _check_crd(self, gvk: GVK) -> None:
        if gvk not in self._schemas:
            return
        name = f"{(await self._stage.discovery.find(gvk)).plural}.{gvk.group}"
        try:
            crd = await self._stage.get(await self._stage.discovery.find(CRD), ObjectKey(name))
        except ApiError as error:
            if error.code != 403:
                raise
            self._warnings.append(f"You may not get the CRD {name}, so it is not compared with the model.")
            return
        served = schema_of(crd["spec"], gvk.version) if crd else None
        if served and (missing := list(missing_fields(self._schemas[gvk], served))):
            self._warnings.append(
                f"The CRD {name} is older than the model, so the server would drop {', '.join(missing)}. "
                "Apply the one from `ctrlfwk crds` first."
            )

    def _entry(self, edit: Edit, secrets: list[Json], *, is_read: bool) -> Entry:
        is_owner = edit.gvk in self._models
        masker = Masker(
            secrets, public=[edit.before] if edit.before and (is_owner or not digest_of(edit.before)) else []
        )
        notes = [UNCHECKED] if edit.identity in self._stage.unchecked else []
        if edit.dropped:
            fields = ", ".join(edit.dropped)
            notes.append(f"Planned without {fields}, which the cluster's CRD lacks: kubectl would refuse or drop that.")
        if not (is_owner or is_read or edit.gvk.kind in ("Namespace", CRD.kind)):
            notes.append("The target does not reconcile this kind, and no planned object reads this one.")
        diff = masker.changes(edit.gvk, edit.before, edit.after)
        return Entry("file", edit.gvk, edit.key, _state(edit), diff, notes)

    async def _rehearse_all(self, wires: Sequence[Json]) -> list[_Rehearsal]:
        for reconciler in self._reconcilers:
            await self._workshop.add(reconciler)
        turns = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(wire: Json) -> _Rehearsal:
            async with turns:
                return await self._rehearse(wire)

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(in_turn(wire)) for wire in wires]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _rehearse(self, wire: Json) -> _Rehearsal:
        """Objects do not see each other's writes, so the result does not depend on which came first."""
        rehearsal = _Rehearsal(_identity(wire))
        stage = Stage(self._stage.api, self._stage)
        for executor in self._workshop.executors:
            if executor.gvk == parse_gvk(wire["apiVersion"], wire["kind"]):
                rehearsal.plans.append(await self._execute(executor, wire, stage))
        rehearsal.reads = set(stage.reads)
        rehearsal.secrets = [each for each in stage.seen if each.get("kind") == "Secret"]
        return rehearsal

    async def _execute(self, executor: Executor, wire: Json, stage: Stage) -> ObjectPlan:
        key, is_selected = key_of(wire), executor.selector.matches(wire)
        scope = LogScope(controller=executor.name, object=str(key), step="")
        for secret in self._file_secrets:
            learn(scope.redactor, secret)
        log_scope.set(scope)
        stage.client_writes = []
        run = await executor.execute(wire, Tracker(stage, None))
        if run is None and is_selected:
            message = f"It has the label {PAUSE}. To see what would follow, plan a file without it."
            return ObjectPlan(executor.gvk, key, executor.name, "paused", messages=[message])
        if run is None:
            terms = ",".join(filter(None, (executor.selector.labels, executor.selector.fields)))
            message = f"The reconciler serves only {terms}."
            return ObjectPlan(executor.gvk, key, executor.name, "unselected", messages=[message])
        masker = self._masker(run, stage)
        for holdup in run.holdups:
            if holdup.error:
                trace = masker.clean(format_traceback(holdup.error))
                log.bind(traceback=trace, step=holdup.step).error("{}", masker.clean(holdup.message))
        return forecast(run, executor.gvk, stage, masker, is_selected=is_selected)

    def _masker(self, run: Run, stage: Stage) -> Masker:
        owner = run.owner
        staged = stage.staged.get(identify(owner.claim.gvk, owner.key))
        inputs = {identify(each.gvk, each.key) for each in run.findings if each.role == "dependency"}
        public = [owner.wire, *filter(None, staged or ())]
        public += [wire for identity in inputs for wire in stage.reads.get(identity, ())]
        # A Secret that is missing now, or that the last version read, may have been copied all the same.
        recorded = decode((owner.metadata.get("annotations") or {}).get(INVENTORY + owner.claim.reconciler), "")
        kinds = {each.kind for each in stage.reads} | {each.gvk.kind for each in recorded.dependencies}
        return Masker(
            [*self._file_secrets, *stage.seen],
            public=public,
            had_secrets="Secret" in kinds,
            redactor=run.scope.redactor,
        )


def _identity(wire: Json) -> Identity:
    return identify(parse_gvk(wire["apiVersion"], wire["kind"]), key_of(wire))


def _state(edit: Edit) -> State:
    return "create" if edit.before is None else "update" if compare(edit.before, edit.after) else "unchanged"
