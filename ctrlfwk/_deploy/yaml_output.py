"""Writes objects as YAML that kubectl reads back unchanged."""

import re
from collections.abc import Iterable

import yaml

from ctrlfwk._model.model import Json

# PyYAML leaves these bare, and kubectl would read them as a boolean or a number.
_NOT_TEXT_TO_KUBECTL = re.compile(r"[yYnN]|[-+]?[\d._]*\d[\d._]*([eE][-+]?\d+)?|[-+]?0[xXoObB][\da-fA-F_]+")


class _Dumper(yaml.SafeDumper):
    quoted = _NOT_TEXT_TO_KUBECTL

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = '"' if self.quoted.fullmatch(data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(objects: Iterable[Json], *, quoting: str | None = None) -> str:
    """A string in which the pattern `quoting` is found is written in double quotes, where it can hold escapes."""

    class Dumper(_Dumper):
        if quoting:
            quoted = re.compile(f"{_NOT_TEXT_TO_KUBECTL.pattern}|.*({quoting}).*", re.DOTALL)

    return yaml.dump_all(objects, Dumper=Dumper, sort_keys=False, explicit_start=True, width=120)


def to_yaml_fragment(fields: Json) -> str:
    """Top-level fields with no `---` before them, for a file that is not a manifest."""
    return to_yaml([fields]).removeprefix("---\n")
