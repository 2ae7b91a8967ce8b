import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import ctrlfwk
from tests.release import surface


def test_all_that_the_last_release_offered_is_still_there():
    assert surface.breaks(surface.released(), surface.current()) == []


@pytest.mark.parametrize(
    ("later", "broken"),
    [
        (lambda a, b=1, *, c=2: None, False),
        (lambda a=0, b=1, c=2: None, False),
        (lambda a: None, True),
        (lambda a, b: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, renamed=1: None, True),
        (lambda a, b=1, *, c: None, True),
        (None, True),
    ],
)
def test_the_check_tells_an_addition_from_a_break(later, broken):
    old, new = dict(surface.describe("f", lambda a, b=1: None)), dict(surface.describe("f", later)) if later else {}
    assert bool(surface.breaks(old, new)) == broken


def test_the_check_sees_more_than_the_names_in_python():
    now = surface.current()
    assert now["metric.ctrlfwk_timer_runs_total"] == {"controller", "step", "result"}
    assert now["routes"] == {"/metrics", "/healthz", "/readyz", "/readyz/webhooks"}
    assert "--format=helm" in now["command.manifests"]
    assert "restore" in now["ctrlfwk.testing.Kube.check_safety(skip)"]
    assert "dependsOn" in now["plan.json"] and "replicaCount" in now["chart.values"]
    assert "ctrlfwk.Reconciler.lifespan" in now


def test_the_reasons_in_the_manual_are_those_in_the_source():
    layers = (Path(ctrlfwk.__file__).with_name(name) for name in ("_engine", "_features", "_reconciler"))
    source = "".join(file.read_text() for layer in layers for file in layer.rglob("*.py"))
    source += "".join(source.replace('f"{role}', f'"{role}') for role in ("Dependency", "Resource"))
    documented = surface.documented_reasons()
    assert set(re.findall(r'Severity\.\w+, "(\w+)"', source)) - documented == set()
    assert [reason for reason in documented if f'"{reason}"' not in source] == []


def test_only_four_modules_are_public_and_all_that_they_export_is_documented():
    modules = [each.name for each in pkgutil.walk_packages(ctrlfwk.__path__, "ctrlfwk.") if "._" not in each.name]
    assert {"ctrlfwk", *modules} == set(surface.MODULES)
    for module in map(importlib.import_module, set(surface.MODULES) - {"ctrlfwk.kinds"}):
        for name in module.__all__:
            value = getattr(module, name)
            members = [each for key, each in inspect.getmembers(value, inspect.isfunction) if key[0] != "_"]
            for each in (value, *members):
                assert each.__doc__ or not each.__module__.startswith("ctrlfwk"), each
