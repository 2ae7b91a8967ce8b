"""Turns the stored object into the context that the author's code is given."""

from typing import Any

from pydantic import ValidationError

from ctrlfwk._engine.context.client import Client, load
from ctrlfwk._engine.context.context import Context
from ctrlfwk._engine.context.data import new_data
from ctrlfwk._engine.outcome.blocker import Blocker, Severity, from_error, shorten
from ctrlfwk._engine.primary.metadata_keys import is_paused
from ctrlfwk._engine.primary.ownership import client_manager
from ctrlfwk._engine.primary.primary import Primary
from ctrlfwk._engine.primary.tags import tags_of
from ctrlfwk._engine.report.misfits import fitting_status
from ctrlfwk._model.errors import describe_invalid
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.status import authors_status
from ctrlfwk._model.patches.merge import difference, without_nulls
from ctrlfwk._model.wire import Json, entries_of, key_of
from ctrlfwk._reconciler.members import former_name_of, overrides
from ctrlfwk._reconciler.reconciler import Reconciler, data_class_of, kind_of
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._runtime.session import Session


class Loader:
    def __init__(self, reconciler: Reconciler[Any, Any]) -> None:
        self._reconciler = reconciler
        self._title = type(reconciler).__name__
        self._model = kind_of(reconciler)
        self._formers = list(map(client_manager, filter(None, [former_name_of(reconciler)])))
        self._data_class = data_class_of(reconciler)
        self.watched_fields = self._watched_fields if overrides(reconciler, "get_watched_fields") else None

    def load(self, primary: Primary, session: Session) -> tuple[Context[Any, Any] | None, Blocker | None]:
        """The context, or else why there is none."""
        wire, ownership = primary.wire, primary.ownership
        if "status" in wire or not ownership.is_foreign:
            # The status is copied, or its free-form parts would be shared with `wire` and edits to them go unseen.
            wire = wire | {"status": without_nulls(wire.get("status") or {})}
        obj, culprit = None, f"a validator of {ownership.gvk.kind}"
        try:
            obj = load(self._model, wire) if ownership.is_foreign else self._load_own(wire)
            culprit = f"{self._data_class.__name__}()"
            data = new_data(self._data_class)
            culprit = "get_log_fields"
            session.scope.fields = {**self._reconciler.get_log_fields(obj), **session.scope.fields}
        except Exception as error:
            if obj is None and isinstance(error, ValidationError):
                return None, Blocker(Severity.TERMINAL, "InvalidSpec", shorten(describe_invalid(error)), None)
            return None, from_error(error, session.redactor, self._title, "", "extra_rules").about(culprit)
        manager = client_manager(ownership.reconciler)
        client = Client(session, primary.key.namespace, manager, primary.key, self._formers)
        return Context(obj, data, client, session.api.login, session.dry_run, session.clock), None

    def _watched_fields(self, wire: Json) -> object:
        """What the author watches, and what must wake an object whatever the author says."""
        metadata = wire["metadata"]
        ours = [each.get("fieldsV1") for each in entries_of(wire) if each.get("manager") in tags_of(metadata)]
        try:
            value = self._reconciler.get_watched_fields(load(self._model, wire))
        except Exception as error:
            name = f"{self._title}.get_watched_fields"
            # The error's text is left out: no reconcile is there to mask a Secret's values in it.
            log.warning("{} raised {} for {}, so any change wakes it", name, type(error).__name__, key_of(wire))
            value = object()
        return value, metadata.get("deletionTimestamp"), is_paused(wire), ours

    def _load_own(self, wire: Json) -> KubeObject:
        """The status is ours, so what does not fit there is left out, and the report removes it."""
        try:
            return load(self._model, wire)
        except ValidationError:
            status = fitting_status(self._model, wire)
        obj = load(self._model, wire | {"status": status})
        misfits = ", ".join(f"status.{name}" for name in sorted(difference(authors_status(wire), status)))
        log.warning("Dropping what does not fit the model from {}", misfits)
        return obj
