"""Many children, an outside system, and a Manager built in code.

python -m samples.ensemble --registry DIR [--slow-reconcile SECONDS] [--delta-mode]
"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

from pydantic import Field

from ctrlfwk import (
    Context,
    CustomResource,
    Manager,
    Model,
    ObjectKey,
    Reconciler,
    Resource,
    ResourceBuilder,
    Status,
    Step,
    child_name,
    steps,
)
from ctrlfwk.kinds import ConfigMap, ObjectMeta, OwnerReference

LABEL = "samples.ctrlfwk.com/ensemble"


class EnsembleSpec(Model):
    voices: int = Field(ge=0, le=1000)
    """How many ConfigMaps to keep."""


class EnsembleStatus(Status):
    voices: int = 0


class Ensemble(CustomResource[EnsembleStatus], group="samples.ctrlfwk.com", version="v1"):
    """Keeps a number of ConfigMaps, and a key in an outside registry."""

    spec: EnsembleSpec


class EnsembleReconciler(Reconciler[Ensemble]):
    owns = (ConfigMap,)

    def __init__(self, registry: Path | None = None, slow_reconcile: float = 0) -> None:
        default = os.environ.get("REGISTRY_DIR") or Path(tempfile.gettempdir(), "ensemble-registry")
        self.registry = Path(registry or default)
        self.slow_reconcile = slow_reconcile

    def get_steps(self, ctx: Context[Ensemble]) -> list[Step[Context[Ensemble]]]:
        return [
            steps.finalizer("registry", self.unregister),
            Step("register", self.register),
            Step("rehearse", self.rehearse),
            steps.reconcile_resources(),
            Step("count", self.count, dry_run_safe=True),
        ]

    def get_resources(self, ctx: Context[Ensemble]) -> list[Resource]:
        return [
            ResourceBuilder(ctx, ConfigMap).with_name(voice_name(ctx, index)).with_mutator(lambda _: voice(ctx)).build()
            for index in range(ctx.object.spec.voices)
        ]

    def register(self, ctx: Context[Ensemble]) -> None:
        """A plain `def`, so that it may block: it runs in a thread."""
        self.registry.mkdir(parents=True, exist_ok=True)
        self.key(ctx).touch()

    def unregister(self, ctx: Context[Ensemble]) -> None:
        self.key(ctx).unlink(missing_ok=True)

    def key(self, ctx: Context[Ensemble]) -> Path:
        return self.registry / child_name(f"{ctx.object.namespace}.{ctx.object.name}")

    async def rehearse(self, ctx: Context[Ensemble]) -> None:
        if self.slow_reconcile:
            ctx.log.info("Rehearsing {} voices for {} s", ctx.object.spec.voices, self.slow_reconcile)
            await asyncio.sleep(self.slow_reconcile)

    async def count(self, ctx: Context[Ensemble]) -> None:
        ctx.object.status.voices = ctx.object.spec.voices


def voice_name(ctx: Context[Ensemble], index: int) -> str:
    return child_name(ctx.object.name, f"-voice-{index}")


def voice(ctx: Context[Ensemble]) -> ConfigMap:
    return ConfigMap(metadata=ObjectMeta(labels={LABEL: child_name(ctx.object.name, limit=63)}))


class _DeltaReconciler(EnsembleReconciler):
    """Wrong on purpose: it acts on the change that it remembers, and not on the state that is asked for."""

    def __init__(self, registry: Path | None = None, slow_reconcile: float = 0) -> None:
        super().__init__(registry, slow_reconcile)
        self.previous: dict[ObjectKey, int] = {}

    def get_steps(self, ctx: Context[Ensemble]) -> list[Step[Context[Ensemble]]]:
        return [
            steps.finalizer("registry", self.unregister),
            Step("register", self.register),
            Step("rehearse", self.rehearse),
            Step("delta", self.apply_delta),
            steps.reconcile_resources(),
            Step("count", self.count),
        ]

    def get_resources(self, ctx: Context[Ensemble]) -> list[Resource]:
        return []

    async def apply_delta(self, ctx: Context[Ensemble]) -> None:
        ensemble = ctx.object
        key, new = ObjectKey(ensemble.name, ensemble.namespace), ensemble.spec.voices
        # After a restart the old value is lost, so an Ensemble that was seen before looks unchanged.
        old = self.previous.get(key, new) if ensemble.status.conditions else 0
        self.previous[key] = new
        owner = OwnerReference(
            api_version=ensemble.api_version, kind=ensemble.kind, name=ensemble.name, uid=ensemble.metadata.uid
        )
        for index in range(min(old, new), max(old, new)):
            child = voice(ctx)
            child.metadata.name, child.metadata.owner_references = voice_name(ctx, index), [owner]
            await (ctx.client.apply(child) if new > old else ctx.client.delete(child))


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Run the Ensemble operator. CTRLFWK_* variables hold the other settings."
    )
    parser.add_argument(
        "--registry", type=Path, required=True, metavar="DIR", help="the folder that stands for an outside system"
    )
    parser.add_argument("--slow-reconcile", type=float, default=0, metavar="SECONDS", help="wait before the children")
    parser.add_argument("--delta-mode", action="store_true", help="be wrong on purpose")
    arguments = parser.parse_args()
    reconciler = _DeltaReconciler if arguments.delta_mode else EnsembleReconciler
    Manager(reconciler(arguments.registry, arguments.slow_reconcile)).run()


if __name__ == "__main__":
    main()
