"""What a failed wait tells: the object's conditions, its events and the operator's last lines."""

import contextlib
from collections.abc import Sequence

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.client import Client
from ctrlfwk._engine.report.conditions import by_type
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk.kinds import Event

_LAST_LINES = 20


async def diagnose(client: Client, namespaces: Sequence[str], obj: KubeObject | None, log: Sequence[str]) -> str:
    """Clean the text with the client's redactor, which by then knows every Secret in these namespaces."""
    lines: list[str] = []
    try:
        lines += await _describe(client, obj) if obj else []
    except ApiError as error:
        lines.append(f"It cannot be read: {error}")
    # The operator masks only the Secrets that the reconcile at hand has read, and others write events too.
    for namespace in namespaces:
        with contextlib.suppress(ApiError):
            await client.list(GVK("", "v1", "Secret"), namespace=namespace)
    return "\n".join(lines + _section("The operator's last lines", log[-_LAST_LINES:]))


async def events_about(client: Client, obj: KubeObject) -> list[Event]:
    endpoint, key = await client._locate(obj)
    name, kind = Selector.field("involvedObject.name"), Selector.field("involvedObject.kind")
    about = name.equals(key.name) & kind.equals(endpoint.gvk.kind)
    return await client.list(Event, namespace=key.namespace or "default", selector=about)


async def _describe(client: Client, obj: KubeObject) -> list[str]:
    live = await client.get(gvk_of(obj), obj.name, namespace=obj.namespace or None)
    if live is None:
        return ["It does not exist."]
    metadata, lines = live.metadata, []
    if metadata.deletion_timestamp:
        lines.append(f"It is being deleted, and has the finalizers {', '.join(metadata.finalizers or ['(none)'])}.")
    conditions = [
        f"{each['type']}={each.get('status')} {each.get('reason')}: {each.get('message', '')}"
        + " (of an earlier generation)" * (each.get("observedGeneration", metadata.generation) != metadata.generation)
        for each in by_type(live.to_wire().get("status")).values()
    ]
    events = [f"{event.type} {event.reason}: {event.message}" for event in await events_about(client, live)]
    return [*lines, *_section("Conditions", conditions), *_section("Events", events)]


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines or ["(none)"])]
