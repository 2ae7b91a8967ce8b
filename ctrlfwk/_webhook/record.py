"""`status.ctrlfwk` is the framework's own record. It is in no author's model, so it is carried round their code."""

from ctrlfwk._model.objects.status import RECORD_FIELD, authors_status
from ctrlfwk._model.wire import Json


def with_record_of(source: Json, wire: Json) -> Json:
    """`wire`, with the record that `source` has, or with none."""
    ours, theirs = (status if isinstance(status := each.get("status"), dict) else {} for each in (source, wire))
    if RECORD_FIELD in ours:
        return wire | {"status": theirs | {RECORD_FIELD: ours[RECORD_FIELD]}}
    return wire | {"status": authors_status(wire)} if RECORD_FIELD in theirs else wire
