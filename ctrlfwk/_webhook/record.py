"""`status.ctrlfwk` is the framework's own record. It is in no author's model, so it is carried round their code."""

from ctrlfwk._model.model import Json

RECORD = "ctrlfwk"


def with_record_of(source: Json, wire: Json) -> Json:
    """`wire`, with the record that `source` has, or with none."""
    ours, theirs = (status if isinstance(status := each.get("status"), dict) else {} for each in (source, wire))
    if RECORD in ours:
        return wire | {"status": theirs | {RECORD: ours[RECORD]}}
    return wire | {"status": {name: theirs[name] for name in theirs if name != RECORD}} if RECORD in theirs else wire
