"""The chaos tests' operator: the Widget sample with a timer, a task and a dependency by selector, and a census."""

import asyncio
import gc
import sys
from collections import Counter

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily

from ctrlfwk import DependencyListBuilder, steps
from ctrlfwk.kinds import Secret
from samples import widget

NOTE_FOR = "note-for"
"""A label on Secrets, whose value is a Widget's name."""


class ChurnReconciler(widget.WidgetReconciler):
    def get_steps(self, ctx):
        return [*super().get_steps(ctx), steps.every("tick", 60, self.tick), steps.task("linger", self.linger)]

    def get_dependencies(self, ctx):
        def copy_names(ctx, notes):
            ctx.object.spec.config.data |= {note.name: "noted" for note in notes or ()}

        notes = DependencyListBuilder(ctx, Secret).with_selector(f"{NOTE_FOR}={ctx.object.name}")
        return [*super().get_dependencies(ctx), notes.with_after_reconcile(copy_names).build()]

    async def tick(self, ctx, due):
        pass

    async def linger(self, task):
        task.enqueue()
        await asyncio.Event().wait()


class Census:
    """Metrics that count what is alive. RSS alone would hide a small leak among what the allocator keeps."""

    def collect(self):
        gc.collect()
        yield GaugeMetricFamily("churn_blocks", "Python's allocations, strings included.", sys.getallocatedblocks())
        objects = GaugeMetricFamily("churn_objects", "What the garbage collector tracks.", labels=["type"])
        for name, count in Counter(type(each).__name__ for each in gc.get_objects()).items():
            objects.add_metric([name], count)
        yield objects


REGISTRY.register(Census())
