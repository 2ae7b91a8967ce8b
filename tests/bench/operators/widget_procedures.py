"""An operator that takes each Widget through one stage of a procedure, and then waits in the next."""

from ctrlfwk import Context, ProcedureBuilder, ProcedureRun, Reconciler, RequeueIn
from samples.widget import Widget


async def prepare(ctx: Context[Widget, None], run: ProcedureRun[int]) -> None:
    pass


async def wait(ctx: Context[Widget, None], run: ProcedureRun[int]) -> RequeueIn:
    return RequeueIn(3600, "it never ends")


class WithProcedure(Reconciler[Widget]):
    def get_resources(self, ctx: Context[Widget, None]):
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(2).with_initial(1)
        return [upgrade.with_stage("prepare", prepare, undo=prepare).with_stage("wait", wait).build()]
