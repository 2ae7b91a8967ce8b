"""Decides which events wake which objects of one reconciler, and hands each to the reconcile function."""

import asyncio
import contextlib
import itertools
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Protocol

from ctrlfwk._client.api import parse
from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.selectors.selector import Selector
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.cache.informer import UNSEEN, Change
from ctrlfwk._runtime.cache.packing import unpack
from ctrlfwk._runtime.cache.primary import PrimaryInformer
from ctrlfwk._runtime.cache.related import Reader, RelatedInformer
from ctrlfwk._runtime.controllers.scheduler import Scheduler
from ctrlfwk._runtime.controllers.watched_fields import WatchedFields
from ctrlfwk._runtime.logs.log import author_log, describe_error
from ctrlfwk._runtime.queue.order import AFFECTED, EDITED, LONG_BACKLOG, ROUTINE, Queue, has_unseen_edit
from ctrlfwk._runtime.queue.work_queue import Result, WorkQueue
from ctrlfwk._runtime.session import Interest, Session

# A filtered watch shows nothing of an object outside the selector, so it is looked at this often until it is released.
_STRAY_SECONDS = 30.0


class Handler(Protocol):
    """All that the runtime knows of a reconciler."""

    name: str
    gvk: GVK
    namespaced: bool
    selector: Selector
    is_foreign: bool
    dependent_kinds: Sequence[GVK]
    """The kinds that it owns or patches."""
    watched_fields: Callable[[Json], object] | None
    """Gives the part of an object whose change wakes it."""
    has_claimed: Callable[[Json], bool]
    """Whether an object has something of ours, which must be taken off when it leaves the selector."""
    owner_of: Callable[[Hashable], ObjectKey | None]
    """The object that a tag names."""

    async def reconcile(self, wire: Json, session: Session) -> Result: ...

    async def reconcile_unseen(self, key: ObjectKey, session: Session) -> Result:
        """For a foreign object that the watch does not show, and that may have left something behind."""

    def is_overtaken(self, last: Json) -> bool:
        """Whether an object that went in this state was owed a cleanup, which no finalizer has made it wait for."""

    async def finalize_overtaken(self, last: Json, session: Session) -> Result: ...

    def forget(self, key: ObjectKey) -> None:
        """The object is gone, or is served elsewhere."""

    async def sweep(self) -> None:
        """Look for what no event would show."""

    async def wait_for_records(self) -> None: ...

    def named_owners(self) -> Iterable[ObjectKey]:
        """The foreign objects that something of ours names as its owner."""

    def users_of(self, metadata: Json) -> Iterable[ObjectKey]:
        """The reconciled objects that own or use another object, by what they have left in its metadata."""


class Controller:
    def __init__(
        self,
        handler: Handler,
        cache: Cache,
        scheduler: Scheduler,
        order: Queue,
        *,
        filter_on_server: bool,
        new_session: Callable[[Cache, Reader], Session] = Session,
    ) -> None:
        self.name = handler.name
        self.gvk = handler.gvk
        self.queue = WorkQueue(order, scheduler.retries, self._on_added)
        self._handler = handler
        self._new_session = new_session
        self._cache = cache
        self._scheduler = scheduler
        self._members: dict[ObjectKey, None] = {}
        """The objects that the selector matches. They keep their list's order, from which a sort has little to do."""
        self._strays: set[ObjectKey] = set()
        """Those that it does not, and that may yet have to be released."""
        self._unserved: set[ObjectKey] = set()
        """Those of both that need a reconcile if this replica comes to serve them."""
        self._edited: set[ObjectKey] = set()
        """The members with an edit that no replica has served. After a start or a failover they go first."""
        self._previewed: set[ObjectKey] = set()
        """Those that were edited during a long list, and so must be read from the server."""
        self._overtaken: dict[ObjectKey, Json] = {}
        """The last state of each that went with no cleanup: the server ignores a finalizer added during a delete."""
        self._took_over = asyncio.Event()
        self._searches = 0
        self._interests: dict[ObjectKey, list[Interest]] = {}
        self._watched = WatchedFields(handler.watched_fields) if handler.watched_fields else None
        self._informers: dict[str, PrimaryInformer | RelatedInformer] = {}
        for namespace in (cache.namespaces if handler.namespaced else ()) or ("",):
            informer = self._informers[namespace] = self._watch(namespace, filter_on_server=filter_on_server)
            informer.on_change.append(self.on_change)
            informer.on_synced.append(self._on_synced)
        cache.foresights.append(self._foresee)

    def _watch(self, namespace: str, *, filter_on_server: bool) -> PrimaryInformer | RelatedInformer:
        self._selector = self._handler.selector
        """What the objects that the watch shows are matched with."""
        self._filter = selector_params(self._selector) if filter_on_server else {}
        informer = self._cache.primary(self.gvk, namespace, self._filter)
        informer.watcher.previewers.append(self._on_preview)
        return informer

    @property
    def has_work(self) -> bool:
        return bool(len(self.queue) or self._searches or (self._watched and self._watched.is_busy))

    @contextlib.contextmanager
    def _searching(self) -> Iterator[None]:
        """For a look that may find work, which `has_work` counts already."""
        self._searches += 1
        try:
            yield
        finally:
            self._searches -= 1

    @property
    def is_synced(self) -> bool:
        return all(informer.is_synced for informer in self._informers.values())

    @property
    def edits_pass_lists(self) -> bool:
        return len(self._members) > LONG_BACKLOG and not self._handler.is_foreign

    async def run(self, resync_period: float) -> None:
        async with asyncio.TaskGroup() as group:
            if self._filter:
                group.create_task(self._search_after_takeovers())
            if self._watched:
                group.create_task(self._watched.run(self._read_member, self._enqueue_edited))
            while True:
                with self._searching(), contextlib.suppress(ApiError):  # The next round tries again.
                    await self._handler.sweep()
                await asyncio.sleep(resync_period * random.uniform(0.9, 1.1))
                self.enqueue_all("resync")

    def accepts(self, key: ObjectKey) -> bool:
        return self._scheduler.admits(self.gvk, key) and self._informer(key) is not None

    def enqueue(self, key: ObjectKey, priority: int, cause: str) -> None:
        if self.accepts(key):
            self._unserved.discard(key)
            self.queue.add(key, priority, cause)
            if priority == EDITED:  # It may have been waiting already, and can now take the slot kept for edits.
                self._scheduler.look_for_work()
        elif key in self._members or key in self._strays:
            self._unserved.add(key)

    def enqueue_all(self, cause: str, chosen: Callable[[ObjectKey], bool] = lambda _: True) -> None:
        for key in sorted(filter(chosen, [*self._members, *self._strays])):
            if (informer := self._informer(key)) and informer.is_synced:
                self.enqueue(key, EDITED if key in self._edited else ROUTINE, cause)

    def wake(self, key: ObjectKey, cause: str) -> None:
        self.enqueue(key, AFFECTED, cause)

    def take_over(self, chosen: Callable[[ObjectKey], bool]) -> None:
        """This replica serves these objects from now on."""
        waiting = len(self.queue)
        self.enqueue_all("first list", lambda key: key in self._unserved and chosen(key))
        self._cache.note_takeover(len(self.queue) - waiting)
        self._took_over.set()
        for informer in self._cache.informers():  # After an outage, a Lease shows that the server is back.
            informer.watcher.retry_now()

    def forget(self, chosen: Callable[[ObjectKey], bool]) -> None:
        """Drop all that is held for objects that another replica may serve from now on."""
        self.queue.clear(chosen)
        self._overtaken = {key: last for key, last in self._overtaken.items() if not chosen(key)}
        if self._filter:
            self._strays = {key for key in self._strays if not chosen(key)}
        self._unserved.update(filter(chosen, [*self._members, *self._strays]))
        for key in [key for key in self._interests if chosen(key)]:
            self._keep_interests(key, set())
        for key in filter(chosen, self._members):
            self._handler.forget(key)

    def on_change(self, change: Change, author: object, synced: bool) -> None:
        key, old, new, wire = change
        was_member = key in self._members
        is_member = new is not None and wire is not None and self._selects(wire)
        if is_member and wire and not self._handler.is_foreign and has_unseen_edit(wire):
            self._edited.add(key)
        else:
            self._edited.discard(key)
        if is_member:
            self._members[key] = None
        else:
            self._members.pop(key, None)
            if was_member and new is None and wire and self.accepts(key) and self._handler.is_overtaken(wire):
                # A watch of metadata shows no more than that.
                last = parse(unpack(old.body)) if old and old.body else wire
                self._overtaken[key] = last | {"metadata": wire["metadata"]}
            if self._watched:
                self._watched.forget(key)
            self._unserved.discard(key)
            # To a filtered watch, leaving the selector looks like a deletion.
            claimed = new is not None and wire is not None and self._handler.has_claimed(wire)
            if claimed or (was_member and self._handler.selector and self.accepts(key)):
                self._strays.add(key)
            elif key in self._strays and not self.accepts(key):
                self._strays.discard(key)  # No reconcile here will, so a standby would gather them for ever.
        if not synced and new is not None:
            return
        if not is_member:
            if was_member or key in self._strays:
                self.enqueue(key, AFFECTED, f"{self.gvk.kind} {'left the selector' if new else 'deleted'}")
        elif not (was_member and old and new):
            self.enqueue(key, AFFECTED, f"{self.gvk.kind} created")
        elif old.uid != new.uid or (old.generation != new.generation and not self._handler.is_foreign):
            self._enqueue_edited(key)  # Ready speaks of one generation, so each new one needs a reconcile.
        elif self._watched and self.accepts(key) and new.version >= old.version:
            self._watched.check(key)
        elif (old.shape != new.shape or self._handler.is_foreign) and author != (self, key):
            self._enqueue_edited(key)
        elif author is UNSEEN:
            self.wake(key, f"{self.gvk.kind} changed while it was not watched")

    def _on_preview(self, wire: Json) -> None:
        if has_unseen_edit(wire) and self._selects(wire) and self.accepts(key := key_of(wire)):
            self._previewed.add(key)
            self._enqueue_edited(key)

    def _selects(self, wire: Json) -> bool:
        try:
            return self._selector.matches(wire)
        except Exception:  # An author's function failed. The reconcile meets the same error, and releases nothing.
            return True

    def _enqueue_edited(self, key: ObjectKey) -> None:
        self.enqueue(key, EDITED, f"{self.gvk.kind} changed")

    def _on_synced(self, namespace: str) -> None:
        self.enqueue_all("first list", lambda key: namespace in ("", key.namespace))

    async def reconcile(self, key: ObjectKey) -> Result:
        session = self._new_session(self._cache, (self, key))
        is_stray = key in self._strays and key not in self._members
        self._strays.discard(key)
        try:
            informer = self._informer(key)
            # Whatever runs as an edit must wait for no list: it may hold the kept slot.
            is_edit = self.queue.running[key].priority == EDITED or key in self._edited or key in self._previewed
            session.is_urgent = is_edit and self.edits_pass_lists
            if key in self._previewed:
                self._previewed.remove(key)
                # It must start no other kind's informer yet, which would find no readers in the queue to fetch for.
                session.is_early = informer is not None and not informer.is_synced
                wire = await self._cache.get(await self._cache.discovery.find(self.gvk), key)
            elif not informer or (informer.error and not informer.is_synced):  # All is enqueued when it syncs again.
                self._handler.forget(key)
                return Result()
            else:
                await informer.wait_until_synced()
                wire = await self._read(informer, key, is_stray)
            # A pass can end well and still not let go, so only a later look shows that it has.
            is_stray = is_stray and wire is not None and self._handler.has_claimed(wire)
            if (last := self._overtaken.get(key)) and not (wire and wire["metadata"]["uid"] == last["metadata"]["uid"]):
                self._handler.forget(key)
                result = await self._handler.finalize_overtaken(last, session)
                # A later try could undo what is done for a new object of this name.
                if wire is None and (result.failed or result.requeue_after is not None):
                    return result
            if last and self._overtaken.get(key) is last:
                del self._overtaken[key]
            if wire is None:
                self._handler.forget(key)
                return await self._handler.reconcile_unseen(key, session) if self._handler.is_foreign else Result()
            if self._watched and key in self._members:
                self._watched.remember(key, wire)
            result = await self._handler.reconcile(wire, session)
            if is_stray and result.requeue_after is None:
                return result._replace(requeue_after=_STRAY_SECONDS)
            return result
        finally:
            if is_stray:
                self._strays.add(key)
            self._keep_interests(key, session.interests)

    async def _read(self, informer: PrimaryInformer | RelatedInformer, key: ObjectKey, is_stray: bool) -> Json | None:
        assert isinstance(informer, PrimaryInformer)
        if is_stray and self._filter:
            return await self._cache.get(await self._cache.discovery.find(self.gvk), key)
        return informer.read(key)

    async def _read_member(self, key: ObjectKey) -> Json | None:
        informer = self._informer(key)
        return await self._read(informer, key, False) if informer else None

    def _keep_interests(self, key: ObjectKey, interests: set[Interest]) -> None:
        # What a pass did not read cannot change its outcome, so only the latest reads need to wake it.
        if (kept := set(self._interests.get(key, ()))) == interests:
            return
        reader = self, key
        for informer, related in (dropped := kept - interests):
            informer.untrack(related, reader)
        for informer, related in interests:
            informer.track(related, reader)
        if interests:  # Of two equal keys the earlier is kept, which the informer holds too.
            self._interests[key] = list((kept - dropped) | interests)
        else:
            del self._interests[key]

    def _foresee(self, informer: RelatedInformer, related: ObjectKey, metadata: Json) -> bool:
        """After a start, an outage or a takeover, track what each object read before, so that one list fetches it all.

        A wrong guess lasts only until that object's reconcile, which is why one must be due.
        """
        for user in (users := list(self._handler.users_of(metadata))):
            if key := self.queue.find_due(user):
                informer.track(related, (self, key))
                self._interests.setdefault(key, []).append((informer, related))
        return any(user in self._members for user in users)

    async def _search_after_takeovers(self) -> None:
        while True:
            await self._took_over.wait()
            self._took_over.clear()
            await asyncio.gather(*map(self._find_strays, self._informers))

    async def _find_strays(self, namespace: str) -> None:
        """A filtered watch never shows the objects that left the selector before this replica served them."""
        for failures in itertools.count(1):
            try:
                with self._searching():
                    await self._informers[namespace].wait_until_synced()
                    async for page in (await self._cache.discovery.find(self.gvk)).pages(namespace, {}, whole=False):
                        for item in page["items"]:
                            key = key_of(item)
                            if key not in self._members and self._handler.has_claimed(item) and self.accepts(key):
                                self._strays.add(key)
                                self.enqueue(key, ROUTINE, f"{self.gvk.kind} left the selector")
                return
            except Exception as error:
                author_log.debug("Cannot yet look for objects that left the selector: {}", describe_error(error))
                await asyncio.sleep(reconnect_delay(failures))

    def _informer(self, key: ObjectKey) -> PrimaryInformer | RelatedInformer | None:
        return self._informers.get("") or self._informers.get(key.namespace)

    def _on_added(self) -> None:
        self._scheduler.observer.enqueued(self.name)
        self._scheduler.look_for_work()


def selector_params(selector: Selector) -> dict[str, str]:
    params = {"labelSelector": selector.labels, "fieldSelector": selector.fields}
    return {name: value for name, value in params.items() if value}
