"""Has the leader migrate the stored objects of each kind that has several versions."""

import asyncio

from ctrlfwk._client.errors import ApiError
from ctrlfwk._manager.engine import Engine
from ctrlfwk._model.identity import CRD, ObjectKey
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.logs.log import log
from ctrlfwk._webhook.conversion.conversion import Version
from ctrlfwk._webhook.conversion.converter import Converter
from ctrlfwk._webhook.conversion.migration import Unfinished, migrate
from ctrlfwk._webhook.hooks import crd_name

_LEADER_POLL_SECONDS = 0.5
# With no conversion, no webhook of ours sees a late write through the old version, whose `managedFields` must move too.
# A watch would fight a controller that applies on each event.
_REPEAT_SECONDS = 300.0


async def keep_migrated(engine: Engine, model: Version, converter: Converter | None) -> None:
    """A kind with no converter has the same fields in each version."""
    failures, complaint, is_repeat, name = 0, "", False, ObjectKey(crd_name(model))
    while not (converter and is_repeat):
        while not engine.scheduler.may_write(CRD, name):  # noqa: ASYNC110
            await asyncio.sleep(_LEADER_POLL_SECONDS)
        try:
            await migrate(engine.cache.discovery, name, converter, engine.settings.namespace, is_repeat=is_repeat)
            failures, is_repeat = 0, True
        except (ApiError, Unfinished) as error:
            failures += 1
            if complaint != (complaint := str(error)):
                log.warning("Cannot finish migrating {}, and will keep trying: {}", gvk_of(model).kind, complaint)
        await asyncio.sleep(reconnect_delay(failures) if failures else _REPEAT_SECONDS)
