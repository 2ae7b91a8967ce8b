"""Where metrics and traces attach. This one does nothing, and costs next to nothing."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from ctrlfwk._client.http.transport import Request
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.queue.work_queue import Item, Result

_NOTHING = nullcontext()


class Observer:
    def enqueued(self, controller: str) -> None:
        """An object began to wait."""

    def reconcile(self, controller: str, item: Item) -> AbstractContextManager[object]:
        """Surrounds each reconcile."""
        return _NOTHING

    def reconciled(self, controller: str, result: Result) -> None:
        """Called inside `reconcile`, unless that was cancelled."""

    def step(self, controller: str, name: str) -> AbstractContextManager[object]:
        """Surrounds each step."""
        return _NOTHING

    def waiting(self, controller: str, key: ObjectKey, kinds: frozenset[GVK]) -> None:
        """The kinds of dependency that an object now waits for: none once it is gone or served elsewhere."""

    def timer(self, controller: str, name: str, lateness: float) -> AbstractContextManager[object]:
        """Surrounds each run of a timer, which starts this many seconds after it was due."""
        return _NOTHING

    def provider_call(self, controller: str, provider: str, call: str) -> AbstractContextManager[object]:
        """Surrounds each call to an outside system."""
        return _NOTHING

    def credentials(self, controller: str, owner: ObjectKey, ages: Mapping[ObjectKey, tuple[float, float]]) -> None:
        """For each of an object's credentials, the seconds since it was published and since its rotation was due."""

    def procedures(self, controller: str, owner: ObjectKey, stages: Mapping[str, tuple[str, float]]) -> None:
        """For each of an object's procedures that is not at rest, its stage and the seconds since it last moved."""

    def task_failed(self, controller: str, name: str) -> None:
        """An object's task has raised."""

    def request(self, request: Request) -> AbstractContextManager[object]:
        """Surrounds each try of a request."""
        return _NOTHING

    def answered(self, request: Request, code: int) -> None:
        """Called inside `request`. The code is 0 if no reply came."""

    def webhook_answered(self, path: str, code: int, seconds: float) -> None:
        """A request to one of our webhooks has its answer."""
