"""What is remembered of an object must go when it is of no more use, or memory grows with each new name."""

from ctrlfwk import GVK, ObjectKey
from ctrlfwk._features.children.apply.write_loops import Write, WriteLoops
from samples.widget import WidgetReconciler
from tests.support.scenes import widget


def test_only_the_last_minutes_writes_are_remembered():
    loops = WriteLoops(lambda: second)
    for second in range(1000):
        child = "manager", "uid", GVK("", "v1", "ConfigMap"), ObjectKey(f"child-{second}")
        loops.note_write(Write(child, 0, (0, 0), None), {"metadata": {}})
    assert len(loops._histories) == 60


def test_the_events_of_a_deleted_object_are_forgotten(kube):
    operator = kube.run(WidgetReconciler())
    waiting = kube.apply(widget("absent"), "demo")
    kube.wait_until(lambda: kube.events(waiting))
    histories = operator._engine.handlers[0].reporter.events._histories
    assert len(histories) == 1
    kube.delete(waiting)
    kube.wait_until(lambda: not histories, "the history to go")
