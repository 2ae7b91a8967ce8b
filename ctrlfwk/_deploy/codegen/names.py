"""Python names for what a schema names. Any text gives a plain ASCII identifier."""

import keyword
import re

from ctrlfwk._model.model import Model

# A field named `int` would hide the type from the annotations of its own class.
_TYPES = ("bool", "int", "float", "str", "list", "dict")


def field_name(wire: str) -> str:
    """`clusterIPs` gives `cluster_ips`, and `from` gives `from_`."""
    words = wire.replace("APIV3", "ApiV3")
    words = re.sub(r"([A-Z]{2,})s(?![a-z])", lambda plural: plural[1].capitalize() + "s", words)
    name = "_".join(re.findall(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z0-9]+", words)).lower()
    if not name[:1].isalpha():
        name = f"field_{name}".rstrip("_")
    return f"{name}_" if keyword.iskeyword(name) or hasattr(Model, name) or name in _TYPES else name


def class_name(wire: str) -> str:
    """`tlsConfig` gives `TlsConfig`. It may be empty or start with a digit, so it goes after another name."""
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", wire))
