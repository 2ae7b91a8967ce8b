"""How kinds and objects are named."""

import hashlib
import re
from typing import NamedTuple

DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
DNS_1035_LABEL = r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
"""It starts with a letter."""


class GVK(NamedTuple):
    """A kind's group, version and name. The core group is `""`."""

    group: str
    version: str
    kind: str

    @property
    def api_version(self) -> str:
        """The `apiVersion` of its objects, such as `apps/v1`."""
        return f"{self.group}/{self.version}" if self.group else self.version


SECRET = GVK("", "v1", "Secret")
CRD = GVK("apiextensions.k8s.io", "v1", "CustomResourceDefinition")


class ObjectKey(NamedTuple):
    """An object's name and namespace. The namespace of a cluster-scoped object is `""`."""

    name: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def parse_gvk(api_version: str, kind: str) -> GVK:
    group, _, version = api_version.rpartition("/")
    return GVK(group, version, kind)


def version_rank(version: str) -> tuple[int, int, int, str]:
    """Kubernetes' own order: v2, v1, v2beta1, v1beta2, v1alpha1, and then any other name."""
    found = re.fullmatch(r"v(\d+)(?:(beta|alpha)(\d+))?", version)
    if not found:
        return 3, 0, 0, version
    return (None, "beta", "alpha").index(found[2]), -int(found[1]), -int(found[3] or 0), version


def child_name(name: str, suffix: str = "", *, limit: int = 253) -> str:
    """Join an owner's name and a suffix into a name that fits.

    Where the two are longer than `limit`, the owner's name is cut and a hash of it keeps the result unique.
    Most kinds allow 253 characters; a Service, a Job or a label's value allows 63. The hash is added too where the
    name has a character that most kinds refuse, as a ClusterRole's may.
    """
    plain = re.sub(r"[^a-z0-9.-]+", "-", name.lower()).lstrip("-.")
    if plain == name and len(name) + len(suffix) <= limit:
        return name + suffix
    digest = hashlib.sha256(name.encode()).hexdigest()[:10]
    room = limit - len(suffix) - len(digest) - 1
    if room < 1:
        raise ValueError(f"The suffix {suffix!r} leaves no room for a name within {limit} characters. Shorten it.")
    return f"{plain[:room].rstrip('-.')}-{digest}{suffix}".lstrip("-")


def short_digest(text: str) -> str:
    """Stands for something long, or for a name that may be made from a Secret's value."""
    return hashlib.sha256(text.encode()).hexdigest()[:24]
