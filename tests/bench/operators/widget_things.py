"""An operator that keeps things for each Widget, as many as an annotation says, in the benchmark's own system."""

import asyncio
import os
import time

import orjson

from ctrlfwk import Context, DependencyBuilder, OutsideObject, OutsideRef, OutsideResourceBuilder, Provider, Reconciler
from ctrlfwk.kinds import Secret
from samples.widget import Widget, WidgetData


class Thing(OutsideObject):
    color: str | None = None


class Things(Provider[Thing]):
    """A line of JSON each way on a kept connection, so that little but the framework's cost is measured."""

    holds_data = False
    poll = float(os.environ["POLL"])
    rate = float(os.environ.get("RATE", Provider.rate))

    def __init__(self) -> None:
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def read(self, ctx: Context, ref: OutsideRef) -> Thing | None:
        return Thing(**found) if (found := await self._call("read", ref)) else None

    async def create(self, ctx: Context, ref: OutsideRef, desired: Thing) -> None:
        await self._call("create", ref, color=desired.color, mark=ref.mark)

    async def update(self, ctx: Context, ref: OutsideRef, desired: Thing, live: Thing) -> None:
        await self._call("update", ref, color=desired.color, mark=ref.mark)

    async def delete(self, ctx: Context, ref: OutsideRef) -> None:
        await self._call("delete", ref)

    async def _call(self, verb: str, ref: OutsideRef, **fields: str | None) -> dict | None:
        called = time.monotonic()
        if not self._idle:
            self._idle.append(await asyncio.open_connection("127.0.0.1", int(ref.connection.text("port"))))
        reader, writer = self._idle.pop()
        writer.write(orjson.dumps([called, verb, ref.name, fields]) + b"\n")
        answer = orjson.loads(await reader.readline())
        self._idle.append((reader, writer))
        return answer


class WithThings(Reconciler[Widget, WidgetData]):
    things = Things()
    reads = (Secret,)
    owns = (things,)

    def get_dependencies(self, ctx: Context[Widget, WidgetData]):
        secret = DependencyBuilder(ctx, Secret).with_name(ctx.object.spec.secret_ref.name)
        return [secret.with_watch().with_output("credentials").build()]

    def get_resources(self, ctx: Context[Widget, WidgetData]):
        return [
            OutsideResourceBuilder(ctx, self.things)
            .with_name(f"{ctx.object.name}-{number}")
            .with_connection(ctx.data.credentials)
            .with_mutator(lambda _: Thing(color="blue"))
            .build()
            for number in range(int(ctx.object.metadata.annotations["things"]))
        ]
