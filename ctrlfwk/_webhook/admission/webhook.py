"""The class that an author subclasses for admission, and what it declares, once that is checked."""

import re
from collections.abc import Awaitable, Sequence
from typing import Any, Generic, Literal, TypeVar

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import DNS_1035_LABEL, GVK
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.selectors.selector import Selector, to_selector
from ctrlfwk._model.type_arguments import type_arguments
from ctrlfwk._webhook.admission.indirect import indirect_subresource
from ctrlfwk._webhook.admission.request import AdmissionRequest

_KindT = TypeVar("_KindT", bound=KubeObject)

_OPERATIONS = ("CREATE", "UPDATE", "DELETE")
_SUBRESOURCES = ("status", "ephemeralcontainers", "resize", "approval", "finalize")
# These change the spec, so a rule about updates would be no rule without them.
_ALWAYS = {GVK("", "v1", "Pod"): ["ephemeralcontainers", "resize"]}
# The API server never sends these to a webhook, so that a broken one can always be removed.
_EXEMPT_GROUP = "admissionregistration.k8s.io"


class Webhook(Generic[_KindT]):
    """Edits or refuses writes to one kind before they are stored: `class BackupWebhook(Webhook[Backup])`.

    It gets writes through every served version, converted to the class that it names. Each method may be a `def`,
    which runs in a thread, or an `async def`. With neither, it refuses what the model's own validators refuse.
    """

    name: str = ""
    """What the API server calls it in messages. The default is the class's name, as in `backup-webhook`."""
    kind: GVK | None = None
    """Which kind a `Webhook[Unstructured]` is for."""
    operations: Sequence[str] = ("CREATE", "UPDATE")
    """`"DELETE"` is the third, which only `validate` gets."""
    subresources: Sequence[str] = ()
    """Whose updates it gets as well, such as `status`. Those that change the spec, such as `scale`, come anyway."""
    selector: Selector | str = ""
    """Which objects it gets. On an update, either the old or the new one must match."""
    namespace_selector: Selector | str = ""
    """The labels of the namespaces in which it applies."""
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    """Whether a write is refused or let through when the webhook is down, raises or hangs."""
    timeout: int = 10
    """How many seconds the API server waits, from 1 to 30. A method is cut off after nine tenths of that."""
    reads: Sequence[type[KubeObject] | GVK] = ()
    """The kinds that `request.client` gets or lists, for the generated RBAC."""
    writes: Sequence[type[KubeObject] | GVK] = ()
    """The kinds that `request.client` may write. With none, it refuses every write."""

    def mutate(self, request: AdmissionRequest[_KindT], /) -> Awaitable[None] | None:
        """Edit `request.object` in place. It may be called again on its own result, and must then change nothing."""
        return None

    def validate(self, request: AdmissionRequest[_KindT], /) -> Awaitable[None] | None:
        """Raise `Deny` to refuse. It sees the object after every mutation, and its own edits are ignored."""
        return None


class Declaration:
    def __init__(self, webhook: Webhook[Any]) -> None:
        """Raises `UsageError`, which names the attribute that is wrong."""
        self.webhook = webhook
        self.model, self.gvk = _kind(webhook)
        name = webhook.name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", type(webhook).__name__).strip("-").lower()
        if not re.fullmatch(DNS_1035_LABEL, name):
            raise UsageError(f"its name is {name!r}. Set `name` to up to 63 lower-case letters, digits and dashes.")
        self.name = name
        self.is_foreign = is_foreign(self.model)
        self.selector = to_selector(webhook.selector or "")
        self.namespace_selector = namespaces = to_selector(webhook.namespace_selector or "")
        if namespaces != Selector(namespaces.labels) or re.search("[<>]", namespaces.labels):
            raise UsageError("namespace_selector is matched by the API server. Use labels alone, and no < or >.")
        if webhook.failure_policy not in ("Fail", "Ignore"):
            raise UsageError(f'failure_policy is {webhook.failure_policy!r}. Use "Fail" or "Ignore".')
        if type(webhook.timeout) is not int or not 1 <= webhook.timeout <= 30:
            raise UsageError(f"timeout is {webhook.timeout!r}. Use whole seconds, from 1 to 30.")
        operations = _choices(webhook, "operations", _OPERATIONS)
        self.subresources = _choices(webhook, "subresources", _SUBRESOURCES)
        """Those whose updates carry the object."""
        if "UPDATE" in operations:
            self.subresources += [each for each in _ALWAYS.get(self.gvk, ()) if each not in self.subresources]
        elif self.subresources:
            raise UsageError('a subresource is only ever updated. Add "UPDATE" to operations.')
        self.indirect = indirect_subresource(self.model, self.gvk, operations)
        """The subresource that carries another kind, if any."""
        self.methods = _methods(webhook, operations)


def overrides(webhook: Webhook[Any], method: str) -> bool:
    return getattr(type(webhook), method) is not getattr(Webhook, method)


def _kind(webhook: Webhook[Any]) -> tuple[type[KubeObject], GVK]:
    (model,) = type_arguments(type(webhook), Webhook)
    if not (isinstance(model, type) and issubclass(model, KubeObject)):
        raise UsageError("it names no kind. Subclass Webhook[MyKind].")
    if (model is Unstructured) != isinstance(webhook.kind, GVK):
        raise UsageError("a Webhook[Unstructured], and no other, needs kind = GVK(group, version, kind).")
    gvk = webhook.kind or gvk_of(model)
    if gvk.group == _EXEMPT_GROUP:
        raise UsageError(f"the API server calls no webhook for a {gvk.kind}. Use RBAC to protect it.")
    return model, gvk


def _methods(webhook: Webhook[Any], operations: list[str]) -> dict[str, list[str]]:
    """The operations of `mutate` and of `validate`, for each that the API server is to call."""
    mutates, validates = overrides(webhook, "mutate"), overrides(webhook, "validate")
    methods = {"mutate": [each for each in operations if each != "DELETE"]} if mutates else {}
    if validates or not mutates:
        methods["validate"] = operations
    if not all(methods.values()):
        raise UsageError('its operations leave a method with nothing to do. Add "CREATE" or "UPDATE".')
    return methods


def _choices(webhook: Webhook[Any], attribute: str, choices: Sequence[str]) -> list[str]:
    given = getattr(webhook, attribute)
    if isinstance(given, str) or not isinstance(given, Sequence):
        raise UsageError(f"{attribute} is no tuple. Write one item as `(item,)`.")
    wanted = {str(each).lower() for each in given}
    if unknown := wanted - {each.lower() for each in choices}:
        raise UsageError(f"{attribute} holds {min(unknown)!r}. Use any of: {', '.join(choices)}.")
    return [each for each in choices if each.lower() in wanted]
