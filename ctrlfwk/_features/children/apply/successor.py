"""Asks the server whether a child's successor would be admitted, before the child is deleted for it."""

import marshal
import re

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import Child
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.model import Json

_QUOTA = re.compile(r"exceeded quota: .*, requested: (.*), used: (.*), limited: (.*)")


async def try_successor(state: ReconcileState, child: Child, live: Json, body: Json) -> None:
    """Raises the server's refusal, unless that is for something that the old child takes up."""
    if child.endpoint.gvk == GVK("", "v1", "Service"):
        body = _without_addresses(body, live["spec"])
    try:
        await state.session.try_create(child.endpoint, child.key, state.primary.ownership.manager, body)
    except ApiError as error:
        # The name and the quota are checked last. A count that is just full has room once the old one is gone.
        quota = _QUOTA.search(error.message)
        is_just_full = (
            quota and quota[2] == quota[3] and not re.search(r"cpu|memory|storage|requests|limits|huge", quota[1])
        )
        if error.code != 409 and not is_just_full:
            raise


def _without_addresses(body: Json, held: Json) -> Json:
    trial: Json = marshal.loads(marshal.dumps(body))
    spec, ports = (
        trial.get("spec", {}),
        {held.get("healthCheckNodePort"), *(each.get("nodePort") for each in held.get("ports", ()))},
    )
    for part in (spec, *spec.get("ports", ())):
        for name in part.keys() & {"nodePort", "healthCheckNodePort"}:
            if part[name] in ports:
                del part[name]
    for name in spec.keys() & {"clusterIP", "clusterIPs"}:
        if spec[name] == held.get(name) and "None" not in spec[name]:
            del spec[name]
    return trial
