"""What it costs to put one child right, among very many of one owner."""

import asyncio
import subprocess

import yaml

from tests.bench.rig.environment import FOLDER, ROOT
from tests.bench.rig.process import running
from tests.bench.rig.server import fresh_server
from tests.bench.rig.trial import Trial
from tests.bench.rig.workload import API, Workload

_VOICES, _REPAIRS = 1000, 10
_CHILDREN = "/api/v1/namespaces/default/configmaps"

ROWS = ((f"An Ensemble of {_VOICES:,}: CPU to repair one child", "repair_ms", "ms", None),)


async def repair(trial: Trial) -> None:
    program = trial.environment.ours / "ctrlfwk"
    crd = await asyncio.to_thread(subprocess.check_output, [program, "crds", "samples.ensemble"], cwd=ROOT)
    ensemble = {"apiVersion": API, "kind": "Ensemble", "metadata": {"name": "choir"}, "spec": {"voices": _VOICES}}
    async with fresh_server() as server:
        await Workload(server, trial.progress, 0).install(yaml.safe_load(crd))
        await server.call("APPLY", f"/apis/{API}/namespaces/default/ensembles/choir", ensemble)
        variables = {"KUBECONFIG": str(server.kubeconfig), "REGISTRY_DIR": str(FOLDER / "registry")}
        async with (
            server.watch(_CHILDREN) as changes,
            running([program, "run", "samples.ensemble"], variables, FOLDER / "logs/ensemble.log") as process,
        ):
            for _ in range(_VOICES):
                await anext(changes)
            await process.rest()
            before = process.cpu()
            for number in range(_REPAIRS):
                deleted = await server.call("DELETE", f"{_CHILDREN}/choir-voice-{number}")
                while (await anext(changes))["metadata"]["uid"] == deleted["details"]["uid"]:
                    pass
                await process.rest()
            trial.figures["repair_ms"] = (process.cpu() - before) * 1000 / _REPAIRS
