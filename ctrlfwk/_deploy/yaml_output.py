"""Writes objects as YAML that kubectl reads back unchanged."""

import re
from collections.abc import Iterable

import yaml

from ctrlfwk._model.wire import Json

# PyYAML leaves these bare, and kubectl would read them as a boolean or a number.
_NOT_TEXT_TO_KUBECTL = re.compile(r"[yYnN]|[-+]?[\d._]*\d[\d._]*([eE][-+]?\d+)?|[-+]?0[xXoObB][\da-fA-F_]+")


def to_yaml(objects: Iterable[Json], *, quoting: str | None = None, allow_unicode: bool = False) -> str:
    """A string in which the pattern `quoting` is found is written in double quotes, where it can hold escapes."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

        def represent_str(self, data: str) -> yaml.ScalarNode:
            is_quoted = _NOT_TEXT_TO_KUBECTL.fullmatch(data) or (quoting and re.search(quoting, data))
            style = '"' if is_quoted else "|" if "\n" in data else None
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    Dumper.add_representer(str, Dumper.represent_str)
    return yaml.dump_all(
        objects, Dumper=Dumper, sort_keys=False, explicit_start=True, width=120, allow_unicode=allow_unicode
    )


def to_yaml_fragment(fields: Json, *, allow_unicode: bool = False) -> str:
    """Top-level fields with no `---` before them, for a file that is not a manifest."""
    return to_yaml([fields], allow_unicode=allow_unicode).removeprefix("---\n")
