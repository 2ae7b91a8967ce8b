"""What a controller calls: the executor, and what the runtime cannot know of our labels and annotations."""

from collections.abc import Iterable, Sequence

from ctrlfwk._engine import executor
from ctrlfwk._engine.primary.tags import child_tag, fields_manager
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.model import Json
from ctrlfwk._reconciler.registration import Registration
from ctrlfwk._reconciler.users import users_of
from ctrlfwk._runtime.queue.work_queue import Result
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.tasks.pool import Owner


class ReconcileHandler(Registration):
    async def reconcile(self, wire: Json, session: Session) -> Result:
        return await executor.reconcile(self, wire, session)

    async def reconcile_unseen(self, key: ObjectKey, session: Session) -> Result:
        """Only the server's word, and never a cache's, makes an owner gone."""
        endpoint = await session.discovery.find(self.gvk)
        if endpoint.namespaced != bool(key.namespace):
            return Result()
        if wire := await session.read(endpoint, key):
            return await self.reconcile(wire, session)
        self.forget(key)
        return await executor.let_go(self, key, session)

    def forget(self, key: ObjectKey) -> None:
        self.services.observer.waiting(self.name, key, frozenset())
        self.reporter.events.forget(key)
        self.services.last_runs.pop((self.name, key), None)
        if tasks := self.services.tasks:
            tasks.cancel_all_of(Owner(self.name, self.gvk, key))

    def tags_of_owner(self, key: ObjectKey) -> Sequence[str]:
        return child_tag(self.name, key), fields_manager(self.name, key)

    def users_of(self, metadata: Json) -> Iterable[ObjectKey]:
        return users_of(self.name, self.gvk, metadata)
