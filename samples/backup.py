"""A schedule, admission and two versions: a Backup copies a ConfigMap every period, and keeps the last few copies.

ctrlfwk crds samples.backup --webhook-url https://127.0.0.1:9443 | kubectl apply -f -
ctrlfwk run samples.backup --webhook-bind-address 127.0.0.1:9443 --webhook-url https://127.0.0.1:9443
"""

from datetime import datetime

from pydantic import Field

from ctrlfwk import (
    AdmissionRequest,
    Column,
    Context,
    Conversion,
    CustomResource,
    Deny,
    Dependency,
    DependencyBuilder,
    DependencyListBuilder,
    Model,
    Reconciler,
    Resource,
    ResourceBuilder,
    Selector,
    Status,
    Step,
    Webhook,
    child_name,
    steps,
)
from ctrlfwk.kinds import ConfigMap, ObjectMeta

GROUP = "samples.ctrlfwk.com"
REQUESTED_BY = f"{GROUP}/requested-by"
COPY_OF = f"{GROUP}/backup"
DUE = f"{GROUP}/due"


class SourceRef(Model):
    name: str = Field(min_length=1)


class BackupSpec(Model):
    source_ref: SourceRef
    """The ConfigMap to copy, in the Backup's namespace."""
    period_seconds: int = Field(ge=1)
    keep: int = Field(default=3, ge=1, le=1000)
    """How many of the latest copies stay."""


class BackupStatus(Status):
    taken: int = 0
    """The number of the latest copy."""
    last_due: datetime | None = None
    """When that copy was due."""


class Backup(CustomResource[BackupStatus], group=GROUP, version="v1", columns=[Column("Taken", ".status.taken")]):
    """Copies a ConfigMap on a schedule."""

    spec: BackupSpec


class BackupSpecV1Alpha1(Model):
    source: str = Field(min_length=1)
    period_seconds: int = Field(ge=1)


class BackupV1Alpha1(CustomResource[BackupStatus], group=GROUP, version="v1alpha1", kind="Backup", deprecated=True):
    """Copies a ConfigMap on a schedule."""

    spec: BackupSpecV1Alpha1


class BackupConversion(Conversion[BackupV1Alpha1, Backup]):
    """The old version has no `keep`, which the framework preserves for it."""

    def up(self, old: BackupV1Alpha1) -> Backup:
        return Backup(
            spec=BackupSpec(source_ref=SourceRef(name=old.spec.source), period_seconds=old.spec.period_seconds)
        )

    def down(self, new: Backup) -> BackupV1Alpha1:
        spec = BackupSpecV1Alpha1(source=new.spec.source_ref.name, period_seconds=new.spec.period_seconds)
        return BackupV1Alpha1(spec=spec)


class BackupWebhook(Webhook[Backup]):
    reads = (Backup,)

    def mutate(self, request: AdmissionRequest[Backup]) -> None:
        old = request.old_object  # An update takes the name from what is stored, so that no user can forge it.
        user = old.metadata.annotations.get(REQUESTED_BY) if old else request.user.username
        request.object.metadata.annotations[REQUESTED_BY] = user or ""

    async def validate(self, request: AdmissionRequest[Backup]) -> None:
        source, old = request.object.spec.source_ref.name, request.old_object
        # Two that are created at the same moment can both pass, and must still be open to other edits.
        if old and old.spec.source_ref.name == source:
            return
        for other in await request.client.list(Backup):
            if other.spec.source_ref.name == source and other.name != request.object.name:
                raise Deny(f"spec.sourceRef.name: the Backup {other.name} already copies {source}")


class BackupData:
    source: ConfigMap
    copies: list[ConfigMap]


class BackupReconciler(Reconciler[Backup, BackupData]):
    owns = (ConfigMap,)

    def get_dependencies(self, ctx: Context[Backup, BackupData]) -> list[Dependency]:
        source = DependencyBuilder(ctx, ConfigMap).with_name(ctx.object.spec.source_ref.name).with_watch()
        copies = DependencyListBuilder(ctx, ConfigMap).with_selector(Selector.label(COPY_OF).equals(label(ctx.object)))
        return [source.with_output("source").build(), copies.with_output("copies").build()]

    def get_steps(self, ctx: Context[Backup, BackupData]) -> list[Step[Context[Backup, BackupData]]]:
        return [
            steps.resolve_dynamic_dependencies(),
            Step("recall", self.recall, dry_run_safe=True),
            steps.every("copy", ctx.object.spec.period_seconds, self.count, dry_run_safe=True),
            steps.reconcile_resources(),
        ]

    async def recall(self, ctx: Context[Backup, BackupData]) -> None:
        """A restore drops the status. Without this the count would start again, and the copies would be pruned."""
        status = ctx.object.status
        for each in ctx.data.copies:
            if (number := each.name.rpartition("-")[2]).isdecimal() and int(number) > status.taken:
                due = each.metadata.annotations.get(DUE)
                status.taken, status.last_due = int(number), datetime.fromisoformat(due) if due else None

    async def count(self, ctx: Context[Backup, BackupData], due: datetime) -> None:
        status = ctx.object.status
        if status.last_due != due:  # After a crash, the same run may come again.
            status.taken, status.last_due = status.taken + 1, due

    def get_resources(self, ctx: Context[Backup, BackupData]) -> list[Resource]:
        """The last few copies. Older ones are no longer declared, and so are pruned."""
        backup, source = ctx.object, ctx.data.source
        latest, existing = backup.status.taken, {each.name for each in ctx.data.copies}
        copy = ConfigMap(
            metadata=ObjectMeta(labels={COPY_OF: label(backup)}, annotations={DUE: str(backup.status.last_due or "")}),
            data=source.data,
            binary_data=source.binary_data,
            immutable=True,
        )
        return [
            ResourceBuilder(ctx, ConfigMap).with_name(name).with_mutator(lambda _: copy).with_create_only().build()
            for number in range(max(latest - backup.spec.keep, 0) + 1, latest + 1)
            # An earlier copy that is gone cannot be taken again: the source has moved on.
            if (name := child_name(backup.name, f"-{number}")) in existing or number == latest
        ]


def label(backup: Backup) -> str:
    return child_name(backup.name, limit=63)
