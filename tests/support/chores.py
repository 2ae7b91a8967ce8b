"""An operator that can be told to dawdle, and that writes down when each process works on what."""

import asyncio
import os
import time
from pathlib import Path
from typing import NamedTuple

from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder, Step, steps
from ctrlfwk.kinds import ConfigMap


class ChoreSpec(Model):
    folder: str
    """Holds the journal. While it has a file of the Chore's name, the Chore's step waits."""
    revision: int = 1
    repeat: bool = False


class Chore(CustomResource, group="faults.ctrlfwk.com", version="v1"):
    spec: ChoreSpec


class Note(NamedTuple):
    what: str
    name: str
    pid: int
    at: float


def read_journal(folder):
    path = folder / "journal"
    rows = map(str.split, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [Note(what, name, int(pid), float(at)) for what, name, pid, at in rows]


def _note(chore, what):
    with open(Path(chore.spec.folder, "journal"), "a") as journal:
        journal.write(f"{what} {chore.name} {os.getpid()} {time.time()}\n")


def by_name(key):
    return key.name


class ChoreReconciler(Reconciler[Chore]):
    owns = (ConfigMap,)

    def get_steps(self, ctx):
        return [Step("work", self.work), steps.reconcile_resources()]

    def get_resources(self, ctx):
        chore = ctx.custom_resource
        child = ResourceBuilder(ctx, ConfigMap).with_name(chore.name)
        child = child.with_mutator(lambda _: ConfigMap(data={"revision": str(chore.spec.revision)}))
        return [child.with_after_create(lambda *_: _note(chore, "created")).build()]

    async def work(self, ctx):
        chore = ctx.custom_resource
        gate = Path(chore.spec.folder, chore.name)
        _note(chore, "start")
        try:
            while gate.exists():  # noqa: ASYNC110, ASYNC240
                await asyncio.sleep(0.02)
            if chore.spec.repeat:
                await asyncio.sleep(0.3)
                ctx.requeue_after(0.05)
        except asyncio.CancelledError:
            _note(chore, "cancelled")
            raise
        _note(chore, "end")
