"""The controller of a kind that is someone else's: a built-in one, or another project's custom resource.

Such an object carries nothing of ours. What we made for it names it instead, so that is watched too, to learn of owners
that went, or left the selector, while nobody was looking.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable

from ctrlfwk._client.errors import ApiError
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._model.selectors.selector import is_opt_out, local_part
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.backoff import reconnect_delay
from ctrlfwk._runtime.cache.informer import Change
from ctrlfwk._runtime.cache.primary import PrimaryInformer
from ctrlfwk._runtime.cache.related import RelatedInformer
from ctrlfwk._runtime.controllers.controller import Controller, selector_params
from ctrlfwk._runtime.queue.order import AFFECTED, ROUTINE


class _Holder:
    """Tracks the selected objects only so that their informer holds them whole. `on_change` does the waking."""

    def wake(self, key: ObjectKey, cause: str) -> None:
        pass


class ForeignController(Controller):
    def _watch(self, namespace: str, *, filter_on_server: bool) -> PrimaryInformer | RelatedInformer:
        selector, self._holder = self._handler.selector, _Holder()
        # Metadata shows no other field, so only the server can match one.
        self._filter = selector_params(selector) if filter_on_server or selector.fields else {}
        self._selector = local_part(selector) if self._filter else selector
        if self._selector:
            informer = self._cache.metadata_primary(self.gvk, namespace, self._filter)
            # Where nearly all are selected, fetching each one would cost a request for every Node's heartbeat.
            informer.prefetcher.may_pass_unused |= is_opt_out(self._selector)
            return informer
        return self._cache.primary(self.gvk, namespace, self._filter)  # All that this watch shows is selected.

    async def run(self, resync_period: float) -> None:
        async with asyncio.TaskGroup() as group:
            for gvk in self._handler.dependent_kinds:
                group.create_task(self._watch_dependents(gvk))
            group.create_task(self._watch_records())
            await super().run(resync_period)

    def enqueue_all(self, cause: str, chosen: Callable[[ObjectKey], bool] = lambda _: True) -> None:
        super().enqueue_all(cause, chosen)
        self._enqueue_absent_owners()

    def on_change(self, change: Change, author: object, synced: bool) -> None:
        key, was_member = change.key, change.key in self._members
        super().on_change(change, author, synced)
        informer = self._informer(key)
        if isinstance(informer, RelatedInformer) and was_member != (key in self._members):
            (informer.untrack if was_member else informer.track)(key, (self._holder, key))

    async def _read(self, informer: PrimaryInformer | RelatedInformer, key: ObjectKey, is_stray: bool) -> Json | None:
        endpoint = await self._cache.discovery.find(self.gvk)
        if key not in self._members:
            return await self._cache.get(endpoint, key) if is_stray else None
        return await informer.read(endpoint, key) if isinstance(informer, RelatedInformer) else informer.read(key)

    async def _watch_records(self) -> None:
        with self._searching(), contextlib.suppress(ApiError):  # The next resync looks again.
            await self._handler.wait_for_records()
        self._enqueue_absent_owners()

    async def _watch_dependents(self, gvk: GVK) -> None:
        for failures in itertools.count(1):
            try:
                with self._searching():
                    endpoint = await self._cache.discovery.find(gvk)
                break
            except ApiError:  # Its CRD may be yet to come.
                await asyncio.sleep(reconnect_delay(failures))
        for informer in self._cache.related_everywhere(endpoint):
            informer.on_change.append(self._on_dependent_change)
            informer.on_synced.append(lambda _: self._enqueue_absent_owners())
        self._enqueue_absent_owners()

    def _on_dependent_change(self, change: Change, author: object, synced: bool) -> None:
        """One whose creation we never heard of can show up after the pass that should have pruned it."""
        for tag in change.new.tags if change.new and synced else ():
            is_new = not (change.old and tag in change.old.tags)
            if is_new and (owner := self._handler.owner_of(tag)) and author != (self, owner):
                self.enqueue(owner, AFFECTED, f"{change.key} names it as its owner")

    def _enqueue_absent_owners(self) -> None:
        for key in sorted(self._handler.named_owners()):
            if key not in self._members and (informer := self._informer(key)) and informer.is_synced:
                self.enqueue(key, ROUTINE, f"{self.gvk.kind} is gone, or outside the selector")
