"""One contender's turn: fresh clusters to run on, and the figures that it has earned so far."""

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tests.bench.rig.contenders import Contender
from tests.bench.rig.environment import FOLDER, Environment
from tests.bench.rig.process import Process, running
from tests.bench.rig.profile import shares, split_phases
from tests.bench.rig.progress import Progress
from tests.bench.rig.server import Server, fresh_server
from tests.bench.rig.workload import Workload


@dataclass(frozen=True)
class Sizes:
    widgets: int = 1000
    large: int = 10_000
    unrelated: int = 3000
    changes: int = 100
    huge: int = 100_000
    outage: int = 60
    things: int = 5000
    owners: int = 500
    siblings: int = 100
    growing: int = 300


@dataclass
class Trial:
    contender: Contender
    environment: Environment
    sizes: Sizes
    crd: dict
    progress: Progress
    is_profiled: bool = False
    figures: dict[str, float] = field(default_factory=dict)
    kept: dict[str, float] = field(default_factory=dict)
    """The figures that stand even if their scenario fails later on."""
    details: dict[str, object] = field(default_factory=dict)

    @asynccontextmanager
    async def cluster(
        self, size: int, *, shared: bool = False, spread: int = 1, **server_variables: str
    ) -> AsyncIterator[tuple[Server, Workload]]:
        """A cluster with the CRD and the namespaces. Its end state is checked after the block."""
        self.progress.say(f"a fresh cluster, size {size:,}{', on one Secret' if shared else ''}")
        crd = copy.deepcopy(self.crd)
        status = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
        status["properties"] |= {name: {"type": kind} for name, kind in self.contender.status_fields.items()}
        async with fresh_server(**server_variables) as server:
            workload = Workload(server, self.progress, size, shared=shared, spread=spread)
            await workload.install(crd)
            yield server, workload
            await workload.check(self.contender)

    @asynccontextmanager
    async def operator(self, server: Server, label: str, *flags: str, **variables: str) -> AsyncIterator[Process]:
        name, samples = f"{self.contender.name}-{label}", None
        if self.is_profiled:
            samples = FOLDER / "profiles" / f"{name}.json"
            samples.parent.mkdir(exist_ok=True)
        command = [*self.contender.command(self.environment, samples), *flags]
        variables = {"KUBECONFIG": str(server.kubeconfig), **variables}
        async with running(command, variables, FOLDER / "logs" / f"{name}.log") as process:
            yield process
        if samples:
            for phase, stacks in split_phases(samples, [(process.started, label), *process.phases]).items():
                self.details.setdefault("profile", {})[phase] = shares(stacks)
