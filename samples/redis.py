"""An upgrade with no downtime: Redis, as one primary and its replicas.

It does not fail over when a primary crashes. The replicas then keep their data, and Ready says how to promote one.
A member's files, the snapshot among them, last only as long as its pod.
"""

from typing import Any, NamedTuple

from pydantic import Field
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from ctrlfwk import (
    Context,
    CredentialBuilder,
    CustomResource,
    Model,
    ProcedureBuilder,
    ProcedureRun,
    Reconciler,
    RequeueIn,
    Resource,
    ResourceBuilder,
    RolloutBuilder,
    Status,
    Step,
    child_name,
    steps,
)
from ctrlfwk.kinds import Pod, Secret, Service, ServicePort, ServiceSpec, StatefulSet

LABEL = "samples.ctrlfwk.com/cache"
POD_NAME = "statefulset.kubernetes.io/pod-name"
PORT = 6379
# Each member starts as the replica of a port where nothing listens, so no restart makes a second, empty primary.
NO_PORT = 1
START = f"""exec redis-server - <<END
requirepass $REDISCLI_AUTH
masterauth $REDISCLI_AUTH
replicaof 127.0.0.1 {NO_PORT}
repl-diskless-sync-delay 0
dir /data
save ""
END"""
NO_RETRY = Retry(NoBackoff(), 0)  # The next reconcile looks again first.
IS_READY = "redis-cli info replication | grep -qE 'role:master|master_link_status:up'"
NO_PRIMARY = (
    "No primary answers, and this sample does not fail over by itself. "
    "If the primary is lost, run `redis-cli replicaof no one` in the pod {}"
)


class CacheSpec(Model):
    image: str = Field(min_length=1)
    """It must have sh, grep, redis-cli and redis-server, of Redis 6.2 or later."""
    members: int = Field(default=3, ge=2)


class CacheStatus(Status):
    primary: str | None = None
    """The pod that the Service leads to."""


class Cache(CustomResource[CacheStatus], group="samples.ctrlfwk.com", version="v1"):
    """Redis, which is upgraded with no downtime. It does not fail over when its primary crashes."""

    spec: CacheSpec


class Member(NamedTuple):
    name: str
    host: str
    password: str | None
    info: dict[str, Any]
    """What it said of its replication when this reconcile began."""

    async def call(self, *command: str | int) -> Any:
        async with Redis(host=self.host, password=self.password, socket_timeout=2, retry=NO_RETRY) as redis:
            return await redis.execute_command(*command)  # type: ignore[no-untyped-call]

    async def offset(self) -> int:
        return int((await self.call("INFO", "replication"))["master_repl_offset"])

    def follows(self, primary: "Member") -> bool:
        return (self.info.get("master_host"), self.info.get("master_port")) == (primary.host, PORT)


class CacheData:
    primary: Member | None
    replicas: list[Member]
    members: StatefulSet


CacheContext = Context[Cache, CacheData]


class CacheReconciler(Reconciler[Cache, CacheData]):
    reads = (Pod,)
    owns = (Secret, StatefulSet, Service)

    def get_steps(self, ctx: CacheContext) -> list[Step[CacheContext]]:
        # The members are joined first, since their pods are not ready until then.
        return [Step("join", self.join), steps.reconcile_resources()]

    def get_resources(self, ctx: CacheContext) -> list[Resource]:
        cache = ctx.object
        upgrade = ProcedureBuilder(ctx, "upgrade").with_target(cache.spec.image)
        image = upgrade.value_from("roll")
        password = CredentialBuilder(ctx).with_name(secret_name(cache)).build()
        pods = ResourceBuilder(ctx, StatefulSet).with_name(set_name(cache)).with_depends_on(password)
        members = pods.with_mutator(lambda _: stateful_set(cache, image)).with_output("members").build()
        front = ResourceBuilder(ctx, Service).with_name(cache.name).with_mutator(lambda _: service(cache)).build()
        rollout = (
            RolloutBuilder(ctx, members)
            .with_order(lambda pod: pod.name == cache.status.primary)
            .with_gate("caught-up", self.have_caught_up)
            .with_before_replace(self.fail_over)
            .with_depends_on(front)  # The old primary stays until the Service has left it.
            .build()
        )
        upgrade.with_stage("snapshot", self.snapshot).with_stage("roll", rollout)
        return [password, members, front, rollout, upgrade.build()]

    async def join(self, ctx: CacheContext) -> RequeueIn | None:
        """Redis itself is asked who the primary is, so a crash in a failover leaves nothing to be remembered."""
        cache, members = ctx.object, await find_members(ctx)
        primaries = [each for each in members if each.info["role"] == "master"]
        joined = [each for each in members if each.info.get("master_port") != NO_PORT]
        ctx.requeue_after(10 if len(joined) == cache.spec.members else 1)  # No event tells what Redis does.
        if any(each.info["master_failover_state"] != "no-failover" for each in members):
            return RequeueIn(0.1, "A failover is under way")
        if len(primaries) > 1:
            return RequeueIn(1, f"{primaries[0].name} and {primaries[1].name} are both primaries. Delete one")
        if joined and not primaries:
            return RequeueIn(1, NO_PRIMARY.format(max(joined, key=lambda it: it.info["master_repl_offset"]).name))
        if not joined and len(members) == cache.spec.members:  # One that is silent might be the primary.
            await members[0].call("REPLICAOF", "NO", "ONE")
            primaries = members[:1]
        ctx.data.primary = primary = primaries[0] if primaries else None
        ctx.data.replicas = [each for each in members if each is not primary]
        if primary:
            cache.status.primary = primary.name
            for replica in ctx.data.replicas:
                if not replica.follows(primary):
                    await replica.call("REPLICAOF", primary.host, PORT)
        return None

    async def snapshot(self, ctx: CacheContext, run: ProcedureRun[str]) -> RequeueIn | None:
        if not (primary := ctx.data.primary):  # If no member is up, there is nothing to save, and an image to mend.
            status = ctx.data.members.status
            return RequeueIn(1, "no primary answers") if status and status.ready_replicas else None
        state = await primary.call("INFO", "persistence")
        if not state["rdb_bgsave_in_progress"]:
            if run.memo.get("saving") == primary.name and state["rdb_last_bgsave_status"] == "ok":
                return None
            await primary.call("BGSAVE")
            run.memo["saving"] = primary.name
        return RequeueIn(1, f"{primary.name} is saving, and its last save was {state['rdb_last_bgsave_status']}")

    async def have_caught_up(self, ctx: CacheContext, pod: Pod) -> bool:
        primary, replicas = ctx.data.primary, ctx.data.replicas
        if not primary or len(replicas) != ctx.object.spec.members - 1:
            return False
        written = await primary.offset()
        for each in replicas:
            if not each.follows(primary) or each.info["master_link_status"] != "up" or await each.offset() < written:
                return False
        return True

    async def fail_over(self, ctx: CacheContext, pod: Pod) -> RequeueIn | None:
        if not (primary := ctx.data.primary) or primary.name != pod.name:
            return None
        # Redis holds writes back until the heir has them all. As member 0 or 1, the heir outlasts any scaling.
        heir = ctx.data.replicas[0]
        await primary.call("FAILOVER", "TO", heir.host, PORT, "TIMEOUT", 5000)
        return RequeueIn(0.1, f"{heir.name} is taking over")


async def find_members(ctx: CacheContext) -> list[Member]:
    """Those that answer, by ordinal."""
    secret = await ctx.client.get(Secret, secret_name(ctx.object))
    pods = await ctx.client.list(Pod, selector=f"{LABEL}={set_name(ctx.object)}")
    members = []
    for pod in sorted(pods, key=lambda pod: (len(pod.name), pod.name)):
        if secret and pod.status and pod.status.pod_ip:
            member = Member(pod.name, pod.status.pod_ip, secret.text("password"), {})
            try:
                members.append(member._replace(info=await member.call("INFO", "replication")))
            except RedisError as error:
                ctx.log.debug("{} does not answer: {}", pod.name, error)
    return members


def secret_name(cache: Cache) -> str:
    return child_name(cache.name, "-password")


def set_name(cache: Cache) -> str:
    """A label of its pods holds this name and 11 more characters."""
    return child_name(cache.name, limit=52)


def stateful_set(cache: Cache, image: str) -> StatefulSet:
    labels, password = {LABEL: set_name(cache)}, {"name": secret_name(cache), "key": "password"}
    container = {
        "name": "redis",
        "image": image,
        "command": ["sh", "-c", START],
        "env": [{"name": "REDISCLI_AUTH", "valueFrom": {"secretKeyRef": password}}],
        "readinessProbe": {"exec": {"command": ["sh", "-c", IS_READY]}, "periodSeconds": 2, "timeoutSeconds": 2},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "securityContext": {"runAsUser": 65532},
    }
    spec = {
        "replicas": cache.spec.members,
        "podManagementPolicy": "Parallel",  # None is ready until all have started.
        "updateStrategy": {"type": "OnDelete"},
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return StatefulSet.from_wire({"spec": spec})


def service(cache: Cache) -> Service:
    selector = {POD_NAME: cache.status.primary or f"{set_name(cache)}-0"}
    return Service(spec=ServiceSpec(selector=selector, ports=[ServicePort(name="redis", port=PORT)]))
