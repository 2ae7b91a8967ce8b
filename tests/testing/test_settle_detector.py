import asyncio
from unittest.mock import AsyncMock, Mock

from ctrlfwk.testing import Call
from ctrlfwk.testing._safety.trials.settle_detector import settle


def test_objects_that_a_retry_has_changed_while_they_were_read_are_read_again():
    async def read_objects():
        seen = dict(objects)
        if objects:
            writes.append(Call("patch", "gadgets", name=objects.popitem()[0], code=200))
        return seen

    objects, writes = {"demo": {}}, []
    tested = AsyncMock(ready_of=lambda _: {}, operator=Mock(writes=writes), injector=AsyncMock(is_dead=False))
    tested.is_failing.return_value = tested.fire_timers.return_value = False
    environment = AsyncMock(read_objects=read_objects, advance=AsyncMock(return_value=False))
    rig = Mock(call=asyncio.run, running=tested, environment=environment, subject="demo")
    rig.scenario.timeout, rig.plan.patience = 10, None
    assert settle(rig) == {}
