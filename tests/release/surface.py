"""Lists what programs can rely on. Run as a module, it adds what is new to the baseline.

Each line is a name and the ways in which it can be used: `size` may be passed by keyword, `0:size` by position,
`size?` may be left out, and `size!` must be given.
"""

import ast
import dataclasses
import importlib
import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
import typer.main
from pydantic import BaseModel

import ctrlfwk
from ctrlfwk._cli.app import app
from ctrlfwk._deploy.manifest.chart_values import describe_values
from ctrlfwk._deploy.plan.forms import json_form
from ctrlfwk._engine.report.conditions import RECONCILED
from ctrlfwk._manager import manager
from ctrlfwk._manager.monitoring import metrics
from ctrlfwk.testing import _plugin
from ctrlfwk.testing._safety.plan import Kind
from tests.support.manual import PAGES

BASELINE = Path(__file__).with_name("api.txt")
MODULES = ("ctrlfwk", "ctrlfwk.steps", "ctrlfwk.kinds", "ctrlfwk.testing")
MADE_BY_THE_FRAMEWORK = {
    "AdmissionRequest", "Call", "Client", "Context", "Dependency", "Kube", "Operator", "Resource", "TaskContext",
    "_Field", "_Label",
}  # fmt: skip


def arguments(function):
    uses = set()
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            uses.add("*" if each.kind is each.VAR_POSITIONAL else "**")
            continue
        uses.add(each.name + ("!" if each.default is each.empty else "?"))
        if each.kind is not each.KEYWORD_ONLY:
            uses.add(f"{position}:{each.name}")
        if each.kind is not each.POSITIONAL_ONLY:
            uses.add(each.name)
    return uses | ({"async"} if inspect.iscoroutinefunction(function) else {"sync"})


def describe(path, value):
    if not isinstance(value, type):
        yield path, arguments(value) if inspect.isfunction(value) else set()
        return
    is_model = issubclass(value, BaseModel)
    if is_model:
        yield path, {name + ("!" if field.is_required() else "?") for name, field in value.model_fields.items()}
    else:
        has_constructor = any("__init__" in vars(base) or "__new__" in vars(base) for base in ours(value))
        yield path, arguments(value) if has_constructor and value.__name__ not in MADE_BY_THE_FRAMEWORK else set()
    is_generated = path.startswith("ctrlfwk.kinds.")
    for base in reversed([value] if is_generated else ours(value)):
        annotated = () if is_model and not dataclasses.is_dataclass(base) else inspect.get_annotations(base)
        for name in {*vars(base), *annotated} - {"model_config"}:
            if not name.startswith("_") or (
                name in ("__init_subclass__", "__and__", "__aenter__") and name in vars(base)
            ):
                member = inspect.getattr_static(value, name, None)
                member = getattr(member, "__func__", member)
                yield f"{path}.{name}", arguments(member) if inspect.isfunction(member) else set()


def ours(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("ctrlfwk")]


def library():
    surface = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            surface |= describe(f"{module.__name__}.{name}", getattr(module, name))
    for term in ("label", "annotation", "field"):
        surface |= describe(f"ctrlfwk.Selector.{term}()", type(getattr(ctrlfwk.Selector, term)("a")))
    return surface | {"ctrlfwk.testing.Kube.check_safety(skip)": set(get_args(Kind))}


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        flags = set()
        for each in command.params:
            flags |= {flag + ("!" if each.required else "?") for flag in (*each.opts, *each.secondary_opts)}
            if "|" in (each.metavar or ""):
                flags |= {f"{each.opts[0]}={choice}" for choice in each.metavar.split("|")}
        yield f"command.{name}", flags


def pytest_names():
    parser = pytest.Parser(_ispytest=True)
    _plugin.pytest_addoption(parser)
    options = [
        name for group in (parser._anonymous, *parser._groups) for each in group.options for name in each.names()
    ]
    fixtures = [name for name, each in vars(_plugin).items() if type(each).__name__ == "FixtureFunctionDefinition"]
    return {name for name in (*options, *parser._inidict, *fixtures) if not name.startswith("_")}


def nodes(module, kind):
    return [node for node in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(node, kind)]


def metric_labels():
    """From the source, since a metric is only shown once its first event has happened."""
    for call in nodes(metrics, ast.Call):
        if ast.unparse(call.func) in ("counter", "histogram", "gauge"):
            name, _, labels = call.args
            yield f"metric.{name.value}", set(eval(ast.unparse(labels), vars(metrics)))


def documented_reasons():
    tables = re.findall(r"^\| Reason \|.*\n((?:\|.*\n)+)", "\n".join(PAGES.values()), re.MULTILINE)
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    return set(re.findall(r"`([A-Z]\w+)`", " ".join(cells)))


def current():
    return {
        **library(),
        **dict(commands()),
        **dict(metric_labels()),
        "pytest": pytest_names(),
        "routes": set(re.findall(r'"(/[a-z/]+)"', inspect.getsource(manager))),
        "reasons": {RECONCILED.reason, *documented_reasons()},
        "plan.json": {key.value for node in nodes(json_form, ast.Dict) for key in node.keys},
        "chart.values": set(describe_values(())),
    }


def released():
    return {name: set(uses) for name, *uses in map(str.split, BASELINE.read_text().splitlines())}


def breaks(old, new):
    found = []
    for name, uses in old.items():
        if name not in new:
            found.append(f"{name} is gone")
            continue
        # What had to be given may become optional.
        offered = new[name] | {use[:-1] + "!" for use in new[name] if use.endswith("?")}
        found += [f"{name} has lost {use}" for use in sorted(uses - offered)]
        found += [f"{name} now requires {use}" for use in sorted(new[name] - uses) if use.endswith("!")]
    return found


if __name__ == "__main__":
    surface = current()
    if broken := breaks(released() if BASELINE.exists() else {}, surface):
        raise SystemExit("\n".join(["The last release's API is broken:", *broken]))
    BASELINE.write_text("".join(" ".join([name, *sorted(uses)]) + "\n" for name, uses in sorted(surface.items())))
