"""`ctrlfwk check` on the Widget, beside the start of the embedded cluster that it needs."""

import asyncio
import statistics
import sys
import time

from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster
from tests.bench.rig.environment import ROOT
from tests.bench.rig.failure import BenchError
from tests.bench.rig.trial import Trial

ROWS = (
    ("The embedded cluster starts in", "cluster_start", "s", None),
    ("The Widget's whole check, with 20 changes", "check", "s", None),
    ("The check, in starts of the cluster", "check_starts", "", 15),
)


def _time_start() -> float:
    started = time.monotonic()
    with EmbeddedCluster() as cluster:
        cluster.start_controller_manager()
        return time.monotonic() - started


async def check(trial: Trial) -> None:
    start = statistics.median([await asyncio.to_thread(_time_start) for _ in range(3)])
    # This Python, since the contenders' has no extras.
    command = (sys.executable, "-m", "ctrlfwk", "check", "samples.widget", "-f", "samples/examples/widget.yaml")
    started, pipe = time.monotonic(), asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=pipe, stderr=pipe)
    summary, progress = await process.communicate()
    if process.returncode:
        raise BenchError(f"`ctrlfwk check` failed:\n{(summary or progress).decode()}")
    seconds = time.monotonic() - started
    trial.figures |= {"cluster_start": start, "check": seconds, "check_starts": seconds / start}
