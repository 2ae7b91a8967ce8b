"""What a failed wait tells: the object's conditions, its events and the operator's last lines."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import GVK
from ctrlfwk._model.kube_object import KubeObject, gvk_of
from ctrlfwk._reconcile.conditions import by_type
from ctrlfwk._runtime.redaction import Redactor

if TYPE_CHECKING:
    from ctrlfwk.testing._kube import Kube

_LAST_LINES = 20


def diagnose(kube: "Kube", obj: KubeObject | None, log: Sequence[str]) -> str:
    lines: list[str] = []
    try:
        lines += _describe(kube, obj) if obj else []
    except ApiError as error:
        lines.append(f"It cannot be read: {error}")
    lines += _section("The operator's last lines", log[-_LAST_LINES:])
    return redactor_of(kube).clean("\n".join(lines))


def redactor_of(kube: "Kube") -> Redactor:
    """The operator masks only the Secrets that the reconcile at hand has read, and others write events too."""
    for namespace in kube._namespaces:
        with contextlib.suppress(ApiError):
            kube.list(GVK("", "v1", "Secret"), namespace=namespace)  # The client teaches the redactor.
    return kube._redactor


def _describe(kube: "Kube", obj: KubeObject) -> list[str]:
    live = kube.get(gvk_of(obj), obj.name, namespace=obj.namespace or None)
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
    events = [f"{event.type} {event.reason}: {event.message}" for event in kube.events(live)]
    return [*lines, *_section("Conditions", conditions), *_section("Events", events)]


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines or ["(none)"])]
