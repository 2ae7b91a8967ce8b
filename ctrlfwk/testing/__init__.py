"""A pytest plugin for testing operators against a real API server. Ask for the fixture `kube`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ctrlfwk.testing._crash_point import crash_point

if _TYPE_CHECKING:
    from ctrlfwk.testing._harness.operator import Operator
    from ctrlfwk.testing._harness.traffic import Call
    from ctrlfwk.testing._kube import Kube
    from ctrlfwk.testing._round_trip import check_round_trip

__all__ = ["Call", "Kube", "Operator", "check_round_trip", "crash_point"]

# pytest imports this package in every run, and an operator that marks crash points imports it in production.
_MODULES = {
    "Call": "_harness.traffic",
    "Kube": "_kube",
    "Operator": "_harness.operator",
    "check_round_trip": "_round_trip",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'ctrlfwk.testing' has no attribute {name!r}")
        return getattr(_import_module(f"ctrlfwk.testing.{_MODULES[name]}"), name)
