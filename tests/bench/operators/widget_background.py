"""An operator that gives each Widget an hourly timer and an idle task, or with `BARE` set does nothing at all."""

import asyncio
import os
from datetime import datetime

from ctrlfwk import Context, Reconciler, Step, TaskContext, steps
from samples.widget import Widget


class WithBackground(Reconciler[Widget]):
    def get_steps(self, ctx: Context[Widget]) -> list[Step]:
        if "BARE" in os.environ:
            return []
        return [steps.every("hourly", 3600, self.tick), steps.task("idle", self.idle)]

    async def tick(self, ctx: Context[Widget], due: datetime) -> None:
        """Only the framework's cost is measured."""

    async def idle(self, task: TaskContext[Widget]) -> None:
        await asyncio.Event().wait()
