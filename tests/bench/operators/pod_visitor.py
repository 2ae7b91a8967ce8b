"""Selects Pods by an annotation, and does nothing with them."""

from ctrlfwk import Reconciler, Selector
from ctrlfwk.kinds import Pod


class PodVisitor(Reconciler[Pod]):
    selector = Selector.annotation("bench.ctrlfwk.com/visit").exists()
