"""Deletes a child that has been found to be ours."""

from ctrlfwk._client.endpoint import Endpoint
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._model.model import Json
from ctrlfwk._runtime.cache.store import key_of


async def remove(state: ReconcileState, endpoint: Endpoint, wire: Json, propagation: str = "Background") -> bool:
    """True if this call deleted it, or began to."""
    metadata, key = wire["metadata"], key_of(wire)
    if metadata.get("deletionTimestamp"):
        return False
    await state.primary.confirm()
    # The UID keeps a stale cache from deleting a newer object of this name, and the version from deleting one that
    # has stopped being ours. A Job's pods would be orphaned by default.
    preconditions = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
    options = {"preconditions": preconditions, "propagationPolicy": propagation}
    try:
        await state.session.delete_child(endpoint, key, options)
    except ApiError as error:
        if error.code == 404:
            return error._repeated
        if error.code != 409:
            raise
        fresh = await state.session.read(endpoint, key)
        if fresh is None or fresh["metadata"]["uid"] != metadata["uid"] or fresh["metadata"].get("deletionTimestamp"):
            return error._repeated
        if any(fresh["metadata"].get(part) != metadata.get(part) for part in ("labels", "ownerReferences")):
            raise
        # The conflict came from the child's status or spec, which a busy object changes all the time.
        del preconditions["resourceVersion"]
        await state.session.delete_child(endpoint, key, options)
    return True
