"""A child with a field that cannot be changed: which field that is, and whether a successor would be admitted."""

import marshal
import re

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.state import ReconcileState
from ctrlfwk._features.children.child import Child
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.patches.merge import contains
from ctrlfwk._model.wire import Json

# The server has no code for this, and each kind words it in its own way.
_WORDING = re.compile(
    r"immutable|may not (be )?change|can ?not (be )?(change|modif|updat)|updates to .* are forbidden"
    r"|pod updates may not|may not be (updated|modified)",
    re.IGNORECASE,
)
# Where the server blames a whole spec, it lists the fields that can change.
_MUTABLE_FIELD = re.compile(r"'(\w+)'")
_QUOTA = re.compile(r"exceeded quota: .*, requested: (.*), used: (.*), limited: (.*)")


def immutable_fields(error: ApiError, body: Json, live: Json) -> list[str]:
    """The fields, if their being immutable is all that is wrong. Any other fault would refuse a new object too."""
    if error.code != 422 or not all(map(is_about_immutability, error._causes)):
        return []
    narrowed = (_narrow(cause["field"], _without_value(cause), body, live) for cause in error._causes)
    return list(dict.fromkeys(field for fields in narrowed for field in fields))


def is_about_immutability(cause: dict[str, str]) -> bool:
    # An admission policy names no field. It may be lifted, so nothing is deleted on its word.
    return cause.get("field", "") not in ("", "metadata.uid") and bool(_WORDING.search(_without_value(cause)))


def _without_value(cause: dict[str, str]) -> str:
    """A message quotes the refused value, which could hold any words."""
    message = cause.get("message", "")
    return message.rpartition(": ")[2] if message.startswith("Invalid value") else message


def _narrow(field: str, message: str, body: Json, live: Json) -> list[str]:
    wanted = body.get(field)
    if field != "spec" or not isinstance(wanted, dict):
        return [field]
    mutable = _MUTABLE_FIELD.findall(message)
    stored = live.get(field) or {}
    changed = [name for name, value in wanted.items() if name not in mutable and not contains(stored.get(name), value)]
    return [f"{field}.{name}" for name in changed] or [field]


async def try_successor(state: ReconcileState, child: Child, live: Json, body: Json) -> None:
    """Before the old child is deleted. Raises the server's refusal, unless that is for what the old one takes up."""
    if child.endpoint.gvk == GVK("", "v1", "Service"):
        body = _without_addresses(body, live["spec"])
    try:
        await state.session.try_create(child.endpoint, child.key, state.primary.ownership.manager, body)
    except ApiError as error:
        # The name and the quota are checked last. A count that is just full has room once the old one is gone.
        quota = _QUOTA.search(error.message)
        is_count = quota and not re.search(r"cpu|memory|storage|requests|limits|huge", quota[1])
        if error.code != 409 and not (quota and is_count and quota[2] == quota[3]):
            raise


def _without_addresses(body: Json, held: Json) -> Json:
    trial: Json = marshal.loads(marshal.dumps(body))
    spec = trial.get("spec", {})
    ports = {held.get("healthCheckNodePort"), *(each.get("nodePort") for each in held.get("ports", ()))}
    for part in (spec, *spec.get("ports", ())):
        for name in part.keys() & {"nodePort", "healthCheckNodePort"}:
            if part[name] in ports:
                del part[name]
    for name in spec.keys() & {"clusterIP", "clusterIPs"}:
        if spec[name] == held.get(name) and "None" not in spec[name]:
            del spec[name]
    return trial
