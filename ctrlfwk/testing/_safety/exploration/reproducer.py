"""Writes a finding as a test that can be pasted."""

import inspect
import re
from pathlib import Path
from typing import Any

from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk.testing._safety.scenario import Scenario

_WORDS = re.compile(r"[A-Za-z0-9]+")


def write_test(
    scenario: Scenario, name: str, redactor: Redactor, *, change: Json | None = None, explore: Json | None = None
) -> str:
    source, example = _Source(), scenario.example
    create: object = scenario.subject
    given = list(scenario.given[bool(example) :])
    if example and example.source != "-":
        create = Path(example.source)
    elif example:
        given[:0] = (Unstructured.from_wire(each.object) for each in example.given)
    arguments = [source.of_maker(scenario), source.of(create), *[repr(change)] * bool(change)]
    options: dict[str, Any] = {name: getattr(scenario, name) for name in ("outside", "invariants", "ignore", "skip")}
    options = {"given": given, **options, "explore": explore and [explore]}
    arguments += [f"{name}={source.of(value)}" for name, value in options.items() if value]
    imports = sorted(source.imports, key=lambda line: ("pathlib" not in line, line))
    head = f"def test_{'_'.join(_WORDS.findall(name)).lower()}(kube: Kube) -> None:"
    lines = [*imports, "", "", head, "    kube.check_safety(", *(f"        {each}," for each in arguments), "    )"]
    return redactor.clean("\n".join(lines))


class _Source:
    def __init__(self) -> None:
        self.imports = {"from ctrlfwk.testing import Kube"}

    def of_maker(self, scenario: Scenario) -> str:
        if getattr(scenario.make, "__name__", "").isidentifier():
            return self.of(scenario.make)
        parts = [self._of_part(each) for each in scenario.parts()]
        is_one_class = len(parts) == 1 and parts[0].endswith("()")
        return parts[0].removesuffix("()") if is_one_class else f"lambda: [{', '.join(parts)}]"

    def _of_part(self, part: object) -> str:
        """An instance that a module holds was made with arguments that we do not know."""
        for name, value in vars(inspect.getmodule(type(part)) or object).items():
            if type(value) is type(part):
                self.imports |= {"from copy import copy", f"from {_module_of(type(part))} import {name}"}
                return f"copy({name})"
        return f"{self.of(type(part))}()"

    def of(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.of, value))}]"
        if isinstance(value, Path):
            self.imports.add("from pathlib import Path")
            return f"Path({str(value)!r})"
        if isinstance(value, KubeObject):
            wire = value.to_wire()
            if not is_foreign(type(value)):
                wire.pop("status", None)
            if wire["kind"] == "Secret":
                keys = [*wire.pop("data", ()), *wire.pop("stringData", ())]
                wire["stringData"] = dict.fromkeys(keys, "not-the-real-value")
            return f"{self.of(type(value))}.from_wire({wire!r})"
        if not callable(value):
            return repr(value)
        name = getattr(value, "__name__", "")
        if name.isidentifier() and name == value.__qualname__:
            self.imports.add(f"from {_module_of(value)} import {name}")
        return name if name.isidentifier() else "..."


def _module_of(value: Any) -> str:
    name: str = value.__module__
    if name.startswith("_target_"):  # A file that a command was given.
        return Path(inspect.getfile(value)).stem
    return name.partition("._")[0] if name.startswith("ctrlfwk.") else name
