"""Makes a plan: stages the file, and decides which objects to run and to show."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ctrlfwk._client.api import connect
from ctrlfwk._client.auth.login import Login
from ctrlfwk._client.errors import ApiError
from ctrlfwk._client.fence import planning
from ctrlfwk._deploy.plan.diff import compare
from ctrlfwk._deploy.plan.dry_run import DryRunner
from ctrlfwk._deploy.plan.forecast import UNCHECKED
from ctrlfwk._deploy.plan.inputs import subjects
from ctrlfwk._deploy.plan.inputs.edit import Edit, stage_documents
from ctrlfwk._deploy.plan.inputs.lifespans import open_lifespans
from ctrlfwk._deploy.plan.lookahead import look_ahead
from ctrlfwk._deploy.plan.masking import Masker, digest_of
from ctrlfwk._deploy.plan.overlay import OverlayCache, identify, identity_of
from ctrlfwk._deploy.plan.result import Entry, Plan, State
from ctrlfwk._model.documents.reader import Document
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import CRD, GVK, ObjectKey
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.members import check_together, listed_kinds
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of, reconciled_gvk
from ctrlfwk._runtime.logs.log import author_log
from ctrlfwk._webhook.hooks import Hooks


async def make_plan(
    reconcilers: Sequence[Reconciler[Any, Any]],
    login: Login,
    *,
    subject: str | None = None,
    documents: Sequence[Document] = (),
    namespace: str | None = None,
    hooks: Hooks | None = None,
) -> Plan:
    """Plan the `documents`, or the `subject` (KIND/NAME, or KIND for all of it), or else every object."""
    check_together(reconcilers)
    try:
        with planning():
            async with connect(login, log=author_log) as api, open_lifespans(reconcilers, api) as secrets:
                planner = _Planner(reconcilers, OverlayCache(api), namespace)
                planner.runner.secrets += secrets
                return await (planner.plan_documents(documents, hooks) if documents else planner.plan_live(subject))
    finally:
        await login.close()


class _Planner:
    def __init__(
        self, reconcilers: Sequence[Reconciler[Any, Any]], overlay: OverlayCache, namespace: str | None
    ) -> None:
        self._reconcilers = reconcilers
        self._overlay = overlay
        self._namespace = namespace
        self.runner = DryRunner(overlay)
        self._models = {reconciled_gvk(each): kind_of(each) for each in reconcilers}
        listed = (kind for each in reconcilers for kind in listed_kinds(each))
        self._used = [gvk_of(kind) for kind in listed if isinstance(kind, type | GVK)]
        """The kinds of dependencies and resources."""

    async def plan_live(self, subject: str | None) -> Plan:
        word, slash, name = (subject or "").partition("/")
        if slash and not (word and name):
            raise UsageError(f"{subject!r} names no object. Write KIND/NAME, as in widget/demo.")
        kinds = list(self._models)
        if word:
            kinds = await subjects.kinds_called(self._overlay, word, kinds)
        for gvk in kinds:
            await self._overlay.discovery.find(gvk)  # It says so if the CRD is missing.
        await self.runner.add(self._reconcilers)
        wires = []
        for gvk in kinds:
            if name:
                wires.append(await subjects.get_object(self._overlay, gvk, name, self._namespace))
            else:
                wires += await self._list(gvk)
        where = f"the namespace {self._namespace}" if self._namespace else "any namespace"
        warnings = [] if wires else [f"There is no {' or '.join(gvk.kind for gvk in kinds)} in {where}."]
        dry_runs = await self.runner.run_all(wires)
        return Plan([], [plan for each in dry_runs for plan in each.plans], warnings)

    async def plan_documents(self, documents: Sequence[Document], hooks: Hooks | None) -> Plan:
        edits = await stage_documents(self._overlay, documents, self._namespace)
        edits = [await self._in_reconcilers_version(edit, hooks) or edit for edit in edits]
        _refuse_other_versions(edits, self._models)
        file_secrets = [wire for wire in self._overlay.seen if wire.get("kind") == "Secret"]
        self.runner.secrets += file_secrets
        await self.runner.add(self._reconcilers)
        owners = [edit for edit in edits if edit.gvk in self._models]
        others = [edit for edit in edits if edit.gvk not in self._models]
        # An edit of one object matters to whatever reads it, which only a dry run of each can tell.
        changed = {edit.identity for edit in edits if _state(edit) != "unchanged"}
        named = {edit.identity for edit in owners}
        wires = [edit.after for edit in owners]
        if others or {each.kind for each in changed} & {gvk.kind for gvk in self._used}:
            for gvk in self._models:
                wires += [wire for wire in await self._list(gvk) if identity_of(wire) not in named]
        watched = changed | {edit.identity for edit in others}
        dry_runs = [
            each
            for each in await self.runner.run_all(wires)
            if each.identity in named or each.reads & watched or self._overlay.definition_of(each.identity)
        ]
        dry_runs = await look_ahead(dry_runs, self.runner, self._overlay)
        reads = {identity for each in dry_runs for identity in each.reads}
        _refuse_other_versions([edit for edit in others if edit.identity in reads], self._used)
        seen = [*file_secrets, *(secret for each in dry_runs for secret in each.secrets)]
        entries = [self._entry(edit, seen, is_read=edit.identity in reads) for edit in edits]
        return Plan(entries, [plan for each in dry_runs for plan in each.plans], [])

    async def _in_reconcilers_version(self, edit: Edit, hooks: Hooks | None) -> Edit | None:
        """The server has tried the edit in the file's version, and has no call that converts an unsaved object."""
        gvk = _other_version(edit, self._models) or _other_version(edit, self._used)
        if gvk is None or edit.gvk in self._models:
            return None
        converters = {identify(each.gvk, edit.key): each for each in (hooks.converters if hooks else ())}
        converter = converters.get(edit.identity)
        try:
            endpoint = await self._overlay.discovery.find(gvk)
            crds, name = await self._overlay.discovery.find(CRD), ObjectKey(f"{endpoint.plural}.{gvk.group}")
            crd = None if converter else await self._overlay.get(crds, name)
        except ApiError as error:
            if error.code not in (403, 404) or gvk in self._models:
                raise
            return None
        if converter and {gvk.version, edit.gvk.version} <= converter.versions.keys():
            before, after = (wire and converter.convert(wire, gvk.version) for wire in (edit.before, edit.after))
        elif crd and crd["spec"].get("conversion", {}).get("strategy") != "Webhook":
            before, after = (wire and wire | {"apiVersion": gvk.api_version} for wire in (edit.before, edit.after))
        else:
            return None
        assert after
        self._overlay.put(endpoint, edit.key, before, after)
        return replace(edit, gvk=gvk, before=before, after=after)

    async def _list(self, gvk: GVK) -> list[Json]:
        registrations = [each for each in self.runner.registrations if each.gvk == gvk]
        try:
            return await subjects.list_objects(self._overlay, registrations, self._namespace or "")
        except ApiError as error:
            if error.code != 403 or self._namespace:
                raise
            raise UsageError(f"You may not list {gvk.kind} in all namespaces (403). Name one with -n.") from None

    def _entry(self, edit: Edit, secrets: list[Json], *, is_read: bool) -> Entry:
        is_owner = edit.gvk in self._models
        public = [edit.before] if edit.before and (is_owner or not digest_of(edit.before)) else []
        notes = [UNCHECKED] if edit.identity in self._overlay.unchecked else []
        if not (is_owner or is_read or edit.gvk.kind in ("Namespace", CRD.kind)):
            notes.append("The target does not reconcile this kind, and no planned object reads this one.")
        diff = Masker(secrets, public=public).changes(edit.gvk, edit.before, edit.after)
        return Entry("file", edit.gvk, edit.key, _state(edit), diff, notes)


def _state(edit: Edit) -> State:
    return "create" if edit.before is None else "update" if compare(edit.before, edit.after) else "unchanged"


def _other_version(edit: Edit, kinds: Iterable[GVK]) -> GVK | None:
    """The edit's kind as it is among these, unless they have it in the edit's own version."""
    versions = [each for each in kinds if identify(each, edit.key) == edit.identity]
    return versions[0] if versions and edit.gvk not in versions else None


def _refuse_other_versions(edits: Iterable[Edit], kinds: Collection[GVK]) -> None:
    for edit in edits:
        if gvk := _other_version(edit, kinds):
            raise UsageError(
                f"{edit.place}: the target has no Conversion of {gvk.kind} from {edit.gvk.api_version}. "
                f"Write it in the reconciler's version, {gvk.api_version}."
            )
