"""The pause label, shared with Go ctrlfwk."""

from ctrlfwk._model.model import Json

PAUSE = "ctrlfwk.com/pause"


def is_paused(wire: Json) -> bool:
    return PAUSE in (wire["metadata"].get("labels") or ())
