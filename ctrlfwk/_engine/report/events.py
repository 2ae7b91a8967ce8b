"""Kubernetes events, merged and rate-limited as client-go does, so that a failing object floods nothing."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache

from ctrlfwk._client.api import MERGE, Api
from ctrlfwk._client.endpoint import segment
from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.context import Event
from ctrlfwk._model.identity import ObjectKey, child_name
from ctrlfwk._model.objects.status import timestamp
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime.logs.log import log

BURST = 25
_REFILL_SECONDS = 300
_OBJECTS_REMEMBERED = 1024
_TIMEOUT_SECONDS = 5


@dataclass
class _Series:
    name: str = ""
    count: int = 0


@dataclass
class _History:
    uid: str
    refilled_at: float = 0
    """When its burst will be whole again."""
    series: LRUCache[Event, _Series] = field(default_factory=lambda: LRUCache(BURST))


class EventRecorder:
    def __init__(self, api: Api, component: str) -> None:
        self._api = api
        self._component = component
        self._histories: LRUCache[ObjectKey, _History] = LRUCache(_OBJECTS_REMEMBERED)
        self._has_complained = False

    async def record(self, subject: Json, event: Event) -> None:
        """Never fails: an event is not worth a retry."""
        now, key, uid = asyncio.get_running_loop().time(), key_of(subject), subject["metadata"]["uid"]
        if not (history := self._histories.get(key)) or history.uid != uid:
            history = self._histories[key] = _History(uid)
        series = history.series.setdefault(event, _Series())
        series.count += 1
        if history.refilled_at - now > (BURST - 1) * _REFILL_SECONDS:
            return
        history.refilled_at = max(history.refilled_at, now) + _REFILL_SECONDS
        try:
            await self._send(subject, event, series)
        except ApiError as error:
            # A namespace that is being deleted takes no new event, and that is no news.
            is_news = not self._has_complained and not error._causes and error.code != 404
            self._has_complained = self._has_complained or is_news
            log.log("WARNING" if is_news else "DEBUG", "Cannot create events ({}): {}", error.code, error.message)

    def forget(self, key: ObjectKey) -> None:
        self._histories.pop(key, None)

    async def _send(self, subject: Json, event: Event, series: _Series) -> None:
        metadata, now = subject["metadata"], timestamp()
        path = f"/api/v1/namespaces/{segment(metadata.get('namespace', 'default'))}/events"
        body: Json = {"count": series.count, "lastTimestamp": now}
        send = partial(self._api.request, timeout=_TIMEOUT_SECONDS, retry=False)
        if series.name:
            try:
                await send("PATCH", f"{path}/{series.name}", body=body, content_type=MERGE)
                return
            except ApiError as error:
                if error.code != 404:  # Events expire.
                    raise
        name = child_name(metadata["name"], f".{time.time_ns():x}")
        body |= {
            "metadata": {"name": name},
            "involvedObject": {
                **{part: subject[part] for part in ("apiVersion", "kind")},
                **{part: metadata[part] for part in ("name", "namespace", "uid") if part in metadata},
            },
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "firstTimestamp": now,
            "source": {"component": self._component},
            "reportingComponent": self._component,
        }
        await send("POST", path, body=body)
        series.name = name
