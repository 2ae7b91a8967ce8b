"""Where a request goes, read from its path."""

from typing import NamedTuple
from urllib.parse import quote, unquote

from ctrlfwk._client.endpoint import Endpoint, group_path
from ctrlfwk._features.outside.identity import KEY_SUFFIX
from ctrlfwk._model.identity import ObjectKey


class Address(NamedTuple):
    """An object or, with no name, a collection."""

    root: str
    """Such as `/apis/apps/v1`."""
    resource: str
    namespace: str = ""
    name: str = ""

    @classmethod
    def of(cls, endpoint: Endpoint, key: ObjectKey) -> "Address":
        return cls(group_path(endpoint.gvk.group, endpoint.gvk.version), endpoint.plural, key.namespace, key.name)

    @property
    def path(self) -> str:
        scope = ("namespaces", self.namespace) if self.namespace else ()
        return "/".join([self.root, *(quote(part, safe="") for part in (*scope, self.resource, self.name) if part)])

    @property
    def is_bookkeeping(self) -> bool:
        """Events and the Leases of an election are written when they are due, and the operator's key only once."""
        return self.resource in ("events", "leases") or (self.resource == "secrets" and self.name.endswith(KEY_SUFFIX))


def parse_target(target: str) -> tuple[Address, str]:
    """The address and the subresource. For discovery, the resource is empty."""
    segments = target.partition("?")[0].split("/")
    depth = 3 if target.startswith("/api/") else 4
    parts, namespace = [unquote(part) for part in segments[depth:]], ""
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        namespace, parts = parts[1], parts[2:]
    resource, name, part = [*parts, "", "", ""][:3]
    return Address("/".join(segments[:depth]), resource, namespace, name), part
