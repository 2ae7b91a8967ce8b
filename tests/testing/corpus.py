"""Small operators with one planted bug each, of the kinds that Acto and Sieve report and that ctrlfwk itself has had.

`BUGS` gives each one's example, and the kind of finding that it gets. `None` marks those that the check cannot find.
"""

import secrets

from pydantic import Field

from ctrlfwk import (
    ApiError,
    CustomResource,
    Model,
    OutsideResourceBuilder,
    Reconciler,
    ResourceBuilder,
    Status,
    Step,
    TerminalError,
    steps,
)
from ctrlfwk.kinds import ConfigMap, Deployment, ObjectMeta, Secret
from tests.support.systems import Account, Accounts, System

GROUP = "corpus.ctrlfwk.com"


class Memory(Status):
    note: str = ""


class FleetSpec(Model):
    size: int = Field(default=2, ge=0, le=6)


class Fleet(CustomResource[Memory], group=GROUP, version="v1"):
    spec: FleetSpec = FleetSpec()


class ProgramSpec(Model):
    release: int = Field(default=1, ge=1, le=3)


class Program(CustomResource[Memory], group=GROUP, version="v1"):
    spec: ProgramSpec = ProgramSpec()


class BoardSpec(Model):
    pins: dict[str, str] = {}
    caption: str | None = Field(default=None, max_length=40)
    public: bool = True


class Board(CustomResource[Memory], group=GROUP, version="v1"):
    spec: BoardSpec = BoardSpec()


BUGS = {}


def bug(finding, example):
    def note(cls):
        BUGS[cls] = finding, example
        return cls

    return note


def page(ctx, name="", **data):
    content = ConfigMap(data={key: str(value) for key, value in data.items()})
    return ResourceBuilder(ctx, ConfigMap).with_name(ctx.object.name + name).with_mutator(lambda _: content)


def owned(ctx, name, **data):
    obj = ctx.object
    owner = {"apiVersion": obj.api_version, "kind": obj.kind, "name": obj.name, "uid": obj.metadata.uid}
    return ConfigMap(metadata=ObjectMeta(name=obj.name + name, owner_references=[owner]), data=data)


def deployment(image="shop:1", replicas=1, **labels):
    labels |= {"app": "shop"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}}
    return Deployment.from_wire(
        {"spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}}
    )


class Workload:
    owns = (Deployment,)

    def get_resources(self, ctx):
        builder = ResourceBuilder(ctx, Deployment).with_name(ctx.object.name)
        return [builder.with_mutator(lambda live: self.wanted(ctx.object.spec, live)).build()]


class Pages:
    owns = (ConfigMap,)

    def get_resources(self, ctx):
        return [page(ctx, size=ctx.object.spec.size).build()]


BOARD = Board(spec=BoardSpec(pins={"a": "1"}, caption="Hello"))


@bug("unused_field", Fleet())
class IgnoresAField(Workload, Reconciler[Fleet]):
    def wanted(self, spec, live):
        return deployment(replicas=2)


@bug("path", Fleet())
class NeverScalesDown(Workload, Reconciler[Fleet]):
    def wanted(self, spec, live):
        return deployment(replicas=max(spec.size, live.spec.replicas if live else 0))


@bug("path", Program())
class PutsTheReleaseIntoTheSelector(Workload, Reconciler[Program]):
    def wanted(self, spec, live):
        return deployment(f"shop:{spec.release}", release=str(spec.release))


@bug("hung_rollout", Program())
class UpgradesOnlyWhatIsHealthy(Workload, Reconciler[Program]):
    def wanted(self, spec, live):
        is_sick = live and live.status and not live.status.ready_replicas
        return deployment(live.spec.template.spec.containers[0].image if is_sick else f"shop:{spec.release}")


@bug(None, Fleet())
class TakesZeroForUnset(Workload, Reconciler[Fleet]):
    def wanted(self, spec, live):
        return deployment(replicas=spec.size or 1)


@bug(None, Program())
class DeploysTheWrongRelease(Workload, Reconciler[Program]):
    def wanted(self, spec, live):
        return deployment(f"shop:{spec.release - 1}")


@bug("path", Fleet())
class NeverUpdates(Pages, Reconciler[Fleet]):
    def get_resources(self, ctx):
        return [page(ctx, size=ctx.object.spec.size).with_create_only().build()]


@bug("exception", Fleet())
class DividesByTheSize(Pages, Reconciler[Fleet]):
    def get_resources(self, ctx):
        return [page(ctx, share=100 / ctx.object.spec.size).build()]


@bug("exception", Fleet())
class RunsOutOfZones(Pages, Reconciler[Fleet]):
    def get_resources(self, ctx):
        return [page(ctx, zones=["abcd"[index] for index in range(ctx.object.spec.size)]).build()]


@bug("path", Fleet())
class StaysFailed(Pages, Reconciler[Fleet]):
    def get_steps(self, ctx):
        return [Step("validate", self.validate), steps.reconcile_resources()]

    async def validate(self, ctx):
        if ctx.object.status.note or not ctx.object.spec.size:
            ctx.object.status.note = "failed"
            raise TerminalError("a fleet needs a member")


@bug("exception", BOARD)
class NeedsAnOptionalField(Pages, Reconciler[Board]):
    def get_resources(self, ctx):
        spec = ctx.object.spec
        return [page(ctx, caption=spec.caption.upper(), pins=spec.pins, public=spec.public).build()]


@bug("path", BOARD)
class KeepsRemovedKeys(Pages, Reconciler[Board]):
    def get_resources(self, ctx):
        def merge(live):
            return ConfigMap(data={**(live.data if live else {}), **spec.pins, "top": f"{spec.caption} {spec.public}"})

        spec = ctx.object.spec
        return [ResourceBuilder(ctx, ConfigMap).with_name(ctx.object.name).with_mutator(merge).build()]


@bug("path", BOARD)
class NeverUnpublishes(Pages, Reconciler[Board]):
    def get_resources(self, ctx):
        return [page(ctx, caption=ctx.object.spec.caption, pins=ctx.object.spec.pins).build()]

    def get_steps(self, ctx):
        return [steps.reconcile_resources(), Step("publish", self.publish)]

    async def publish(self, ctx):
        if ctx.object.spec.public and not await ctx.client.get(ConfigMap, f"{ctx.object.name}-public"):
            await ctx.client.apply(owned(ctx, "-public"))


@bug("clean_run", Fleet())
class DrawsAPasswordOnEachPass(Pages, Reconciler[Fleet]):
    def get_resources(self, ctx):
        return [page(ctx, size=ctx.object.spec.size, password=secrets.token_hex(8)).build()]


@bug("restart", Fleet())
class KeepsAPasswordInMemory(Pages, Reconciler[Fleet]):
    def __init__(self):
        self.passwords = {}

    def get_resources(self, ctx):
        password = self.passwords.setdefault(ctx.object.metadata.uid, secrets.token_hex(8))
        return [page(ctx, size=ctx.object.spec.size, password=password).build()]


@bug("missed_events", Fleet())
class ActsOnTheChangeThatItSaw(Pages, Reconciler[Fleet]):
    def __init__(self):
        self.seen = {}

    def get_resources(self, ctx):
        return []

    def get_steps(self, ctx):
        return [Step("resize", self.resize)]

    async def resize(self, ctx):
        uid, size = ctx.object.metadata.uid, ctx.object.spec.size
        if self.seen.setdefault(uid, size if ctx.object.status.conditions else None) != size:
            await ctx.client.apply(owned(ctx, "", size=str(size)))
            self.seen[uid] = size


@bug("stale_cache", Fleet())
class TrustsAStaleStatus(Pages, Reconciler[Fleet]):
    def get_steps(self, ctx):
        return [steps.reconcile_resources(), Step("order", self.order)]

    async def order(self, ctx):
        if not ctx.object.status.note:
            await ctx.client.apply(owned(ctx, f"-order-{secrets.token_hex(4)}"))
            ctx.object.status.note = "ordered"


@bug("crash", Fleet())
class GuardsTwoWritesWithTheFirst(Pages, Reconciler[Fleet]):
    def get_steps(self, ctx):
        return [steps.reconcile_resources(), Step("initialize", self.initialize)]

    async def initialize(self, ctx):
        if not await ctx.client.get(ConfigMap, f"{ctx.object.name}-schema"):
            await ctx.client.apply(owned(ctx, "-schema"))
            await ctx.client.apply(owned(ctx, "-data"))


@bug("restore", Fleet())
class NamesItsDataAfterItsUid(Pages, Reconciler[Fleet]):
    def get_resources(self, ctx):
        return [page(ctx, f"-{ctx.object.metadata.uid[:8]}", size=ctx.object.spec.size).build()]


@bug("replace", Fleet())
class KeepsAKeyInAnAnnotation(Pages, Reconciler[Fleet]):
    patches = (Fleet,)

    def get_steps(self, ctx):
        return [Step("draw", self.draw), steps.reconcile_resources()]

    async def draw(self, ctx):
        if "key" not in ctx.object.metadata.annotations:
            metadata = {
                "annotations": {"key": secrets.token_hex(8)},
                "resourceVersion": ctx.object.metadata.resource_version,
            }
            await ctx.client.patch(ctx.object, {"metadata": metadata})


@bug("copy", Fleet())
class CleansUpByAFixedName(Pages, Reconciler[Fleet]):
    def get_steps(self, ctx):
        return [steps.finalizer("lock", self.unlock), Step("lock", self.lock), steps.reconcile_resources()]

    async def lock(self, ctx):
        if not await ctx.client.get(ConfigMap, "lock"):
            await ctx.client.apply(ConfigMap(metadata=ObjectMeta(name="lock")))

    async def unlock(self, ctx):
        await ctx.client.delete(ConfigMap(metadata=ObjectMeta(name="lock")))


@bug("gateway_404", Fleet())
class TakesAnErrorForAbsence(Pages, Reconciler[Fleet]):
    reads = (Secret,)

    def get_resources(self, ctx):
        return [] if ctx.object.status.note else super().get_resources(ctx)

    def get_steps(self, ctx):
        return [Step("look", self.look), steps.reconcile_resources()]

    async def look(self, ctx):
        try:
            await ctx.client.list(Secret)
            ctx.object.status.note = ""
        except ApiError:
            ctx.object.status.note = "there is no license"


@bug("namespace_deletion", Fleet())
class WritesAFarewell(Pages, Reconciler[Fleet]):
    def get_steps(self, ctx):
        return [steps.finalizer("farewell", self.farewell), steps.reconcile_resources()]

    async def farewell(self, ctx):
        await ctx.client.apply(owned(ctx, "-farewell"))


@bug(None, Fleet())
class SendsAMailOnEachPass(Pages, Reconciler[Fleet]):
    """With no `outside=`, nothing shows the mails."""

    mails = []

    def get_steps(self, ctx):
        return [steps.reconcile_resources(), Step("mail", lambda ctx: self.mails.append(ctx.object.name))]


class HidesTheMark(Accounts):
    async def read(self, ctx, ref):
        live = await super().read(ctx, ref)
        return live and live.model_copy(update={"mark": ref.mark})


@bug("stranger", Fleet())
class TakesOverAnAccount(Reconciler[Fleet]):
    accounts = HidesTheMark(System())
    owns = (accounts,)

    def get_resources(self, ctx):
        builder = OutsideResourceBuilder(ctx, self.accounts).with_name(f"{ctx.object.namespace}-{ctx.object.name}")
        return [builder.with_mutator(lambda _: Account(quota=ctx.object.spec.size)).build()]
