"""One life of an operator under the safety check's faults, with no trial round it."""

from types import SimpleNamespace

from ctrlfwk.testing._safety.trials.fault_injector import FaultInjector
from ctrlfwk.testing._safety.trials.invariants import Invariants
from ctrlfwk.testing._safety.trials.ledger import Ledger
from ctrlfwk.testing._safety.trials.operator_under_test import OperatorUnderTest


def start_under_faults(kube, reconciler, schedule, past=None):
    scenario = SimpleNamespace(reconcilers=lambda: [reconciler], timeout=10, rbac=True)
    injector = FaultInjector(kube._cluster._loop, schedule, past, Invariants(kube, ()))
    return OperatorUnderTest(kube, scenario, injector, Ledger(kube))
