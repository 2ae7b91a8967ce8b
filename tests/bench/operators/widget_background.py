"""Two operators that do nothing for a Widget, but that the second gives it an hourly timer and an idle task."""

import asyncio
from datetime import datetime

from ctrlfwk import Context, Reconciler, Step, TaskContext, steps
from samples.widget import Widget


class Bare(Reconciler[Widget]):
    pass


class WithBackground(Reconciler[Widget]):
    def get_steps(self, ctx: Context[Widget]) -> list[Step]:
        return [steps.every("hourly", 3600, self.tick), steps.task("idle", self.idle)]

    async def tick(self, ctx: Context[Widget], due: datetime) -> None:
        """Only the framework's cost is measured."""

    async def idle(self, task: TaskContext[Widget]) -> None:
        await asyncio.Event().wait()
