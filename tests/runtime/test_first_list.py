"""The order in which the objects of a first list are served."""

from samples.widget import Config, WidgetReconciler
from tests.support.scenes import credentials, widget


def test_an_edit_that_was_made_while_the_operator_was_down_goes_first(kube):
    served = []

    class Noting(WidgetReconciler):
        def get_dependencies(self, ctx):
            served.append(ctx.object.name)
            return super().get_dependencies(ctx)

    def edit(name):
        return kube.apply(widget(config=Config(data={"edited": "yes"})), name)

    operator = kube.run(WidgetReconciler())
    kube.apply(credentials(), "credentials")
    for name in "abcd":
        kube.apply(widget(), name)
    kube.wait_for_ready(edit("b"))
    operator.settle()
    operator.stop()
    edit("c")
    kube.run(Noting(), max_concurrent_reconciles=1).settle()
    assert list(dict.fromkeys(served)) == ["c", "a", "b", "d"]
