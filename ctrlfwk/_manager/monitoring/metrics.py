"""Prometheus metrics, under controller-runtime's names and labels so that existing dashboards work."""

import asyncio
import collections
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ctrlfwk._client.http.transport import Request
from ctrlfwk._manager.engine import Engine
from ctrlfwk._manager.monitoring.telemetry import Instrument, Reply
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.queue.work_queue import Item, Result

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_CONTROLLER, _QUEUE = ("controller",), ("name", "controller")
# The library adds a series with each counter's birth time, and turns that off only for the whole process.
_CALL = ("controller", "provider", "call")
_SECRET = ("controller", "secret_namespace", "secret")
_STAGE = ("controller", "object_namespace", "object", "procedure", "stage")
_CREATED = re.compile(rb"(?m)^(# \w+ )?\w+_created[ {].*\n")


class Metrics(Instrument):
    def __init__(self, host: str, controllers: list[str]) -> None:
        self._host = host
        self._registry = registry = CollectorRegistry()
        self._waiting: dict[tuple[str, ObjectKey], frozenset[GVK]] = {}
        self._credentials: dict[tuple[str, ObjectKey], dict[ObjectKey, tuple[float, float]]] = {}
        self._procedures: dict[tuple[str, ObjectKey], list[tuple[str, str, float]]] = {}
        self._awaited: set[tuple[str, str, str]] = set()

        def counter(name: str, text: str, labels: tuple[str, ...]) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def histogram(name: str, text: str, labels: tuple[str, ...]) -> Histogram:
            return Histogram(name, text, labels, registry=registry, buckets=_SECONDS)

        self._total = counter("controller_runtime_reconcile_total", "Reconciles, by result.", ("controller", "result"))
        self._errors = counter("controller_runtime_reconcile_errors_total", "Reconciles that failed.", _CONTROLLER)
        self._terminal = counter(
            "controller_runtime_terminal_reconcile_errors_total", "Failures that are not retried.", _CONTROLLER
        )
        self._time = histogram("controller_runtime_reconcile_time_seconds", "How long a reconcile takes.", _CONTROLLER)
        self._adds = counter("workqueue_adds_total", "Objects put into the queue.", _QUEUE)
        self._retries = counter("workqueue_retries_total", "Retries and delayed requeues.", _QUEUE)
        self._queued = histogram("workqueue_queue_duration_seconds", "How long an object waits in the queue.", _QUEUE)
        self._worked = histogram("workqueue_work_duration_seconds", "How long its reconcile takes.", _QUEUE)
        self._requests = counter(
            "rest_client_requests_total", "Requests to the API server.", ("code", "method", "host")
        )
        self._steps = histogram("ctrlfwk_step_duration_seconds", "How long a step takes.", ("controller", "step"))
        self._webhook_total = counter(
            "controller_runtime_webhook_requests_total", "Requests to our webhooks.", ("webhook", "code")
        )
        self._webhook_time = histogram(
            "controller_runtime_webhook_latency_seconds", "How long one takes.", ("webhook",)
        )
        self._timer_runs = counter("ctrlfwk_timer_runs_total", "Runs of a timer.", ("controller", "step", "result"))
        self._lateness = histogram(
            "ctrlfwk_timer_delay_seconds", "How long after it was due a timer starts.", ("controller", "step")
        )
        self._task_failures = counter("ctrlfwk_task_failures_total", "Tasks that raised.", ("controller", "step"))
        self._calls = counter("ctrlfwk_provider_calls_total", "Calls to outside systems.", (*_CALL, "result"))
        self._call_time = histogram("ctrlfwk_provider_call_duration_seconds", "How long one takes.", _CALL)
        self._tasks_seen: set[tuple[str, str]] = set()
        for name in controllers:  # A series that appears only with its first event breaks rate().
            for result in ("success", "error", "requeue", "requeue_after"):
                self._total.labels(name, result)
            for by_controller in (self._errors, self._terminal, self._time):
                by_controller.labels(name)
            for by_queue in (self._adds, self._retries, self._queued, self._worked):
                by_queue.labels(name, name)

    def enqueued(self, controller: str) -> None:
        self._adds.labels(controller, controller).inc()

    @contextmanager
    def reconcile(self, controller: str, item: Item) -> Iterator[None]:
        clock = asyncio.get_running_loop().time
        started = clock()
        self._queued.labels(controller, controller).observe(started - item.since)
        try:
            yield
        finally:
            self._time.labels(controller).observe(clock() - started)
            self._worked.labels(controller, controller).observe(clock() - started)

    def reconciled(self, controller: str, result: Result) -> None:
        is_requeued = result.requeue_after is not None
        is_terminal = result.failed and result.retry_within is None
        self._total.labels(
            controller, "error" if result.failed else "requeue_after" if is_requeued else "success"
        ).inc()
        if result.failed:
            self._errors.labels(controller).inc()
        if is_terminal:
            self._terminal.labels(controller).inc()
        if is_requeued or (result.failed and not is_terminal):
            self._retries.labels(controller, controller).inc()

    def step(self, controller: str, name: str) -> AbstractContextManager[object]:
        return self._steps.labels(controller, name).time()

    def waiting(self, controller: str, key: ObjectKey, kinds: frozenset[GVK]) -> None:
        if kinds:
            self._waiting[controller, key] = kinds
            self._awaited.update((controller, gvk.group, gvk.kind) for gvk in kinds)
        else:
            self._waiting.pop((controller, key), None)

    def timer(self, controller: str, name: str, lateness: float) -> AbstractContextManager[object]:
        self._lateness.labels(controller, name).observe(lateness)
        return _counting(self._timer_runs, controller, name)

    @contextmanager
    def provider_call(self, controller: str, provider: str, call: str) -> Iterator[None]:
        with (
            self._call_time.labels(controller, provider, call).time(),
            _counting(self._calls, controller, provider, call),
        ):
            yield

    def credentials(self, controller: str, owner: ObjectKey, ages: Mapping[ObjectKey, tuple[float, float]]) -> None:
        now = time.monotonic()
        self._credentials[controller, owner] = {key: (now - age, now - late) for key, (age, late) in ages.items()}
        if not ages:
            del self._credentials[controller, owner]

    def procedures(self, controller: str, owner: ObjectKey, stages: Mapping[str, tuple[str, float]]) -> None:
        now = time.monotonic()
        self._procedures[controller, owner] = [(name, stage, now - age) for name, (stage, age) in stages.items()]
        if not stages:
            del self._procedures[controller, owner]

    def task_failed(self, controller: str, name: str) -> None:
        self._tasks_seen.add((controller, name))
        self._task_failures.labels(controller, name).inc()

    @contextmanager
    def request(self, request: Request, reply: Reply) -> Iterator[None]:
        try:
            yield
        finally:
            self._requests.labels(str(reply.code or "<error>"), request.method, self._host).inc()

    def webhook_answered(self, path: str, code: int, seconds: float) -> None:
        self._webhook_total.labels(path, str(code)).inc()
        self._webhook_time.labels(path).observe(seconds)

    def render(self, engine: Engine) -> tuple[int, bytes]:
        """The default registry comes along: it has the process's figures, and the author's own."""
        ours = _CREATED.sub(b"", generate_latest(self._registry))
        return 200, ours + generate_latest(self._read_gauges(engine)) + generate_latest(REGISTRY)

    def _read_gauges(self, engine: Engine) -> CollectorRegistry:
        registry, now = CollectorRegistry(), asyncio.get_running_loop().time()

        def gauge(name: str, text: str, labels: tuple[str, ...]) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        active = gauge("controller_runtime_active_workers", "Reconciles in flight.", _CONTROLLER)
        budget = gauge("controller_runtime_max_concurrent_reconciles", "The most that can be.", _CONTROLLER)
        depth = gauge("workqueue_depth", "Objects that wait in the queue.", _QUEUE)
        unfinished = gauge("workqueue_unfinished_work_seconds", "The summed age of the reconciles in flight.", _QUEUE)
        longest = gauge("workqueue_longest_running_processor_seconds", "The age of the oldest of them.", _QUEUE)
        for controller in engine.controllers:
            name = controller.name
            started = [each for each in engine.scheduler.in_flight() if each.controller is controller and each.task]
            ages = [now - each.started_at for each in started]
            active.labels(name).set(sum(each.is_running for each in started))
            budget.labels(name).set(min(engine.scheduler.budget, engine.limits[name]))
            depth.labels(name, name).set(len(controller.queue))
            unfinished.labels(name, name).set(sum(ages))
            longest.labels(name, name).set(max(ages, default=0))
        leading = gauge("leader_election_master_status", "1 while this replica holds the Lease.", ("name",))
        if election := engine.election:
            for shard in range(engine.settings.shards):
                leading.labels(election.lease_name(shard)).set(election.holds(shard))
        waiting = gauge(
            "ctrlfwk_objects_waiting", "Objects that wait for a dependency.", ("controller", "group", "kind")
        )
        counts = collections.Counter(
            (name, gvk.group, gvk.kind) for (name, _), kinds in self._waiting.items() for gvk in kinds
        )
        for labels in self._awaited:
            waiting.labels(*labels).set(counts[labels])
        age = gauge(
            "ctrlfwk_watch_age_seconds", "Time since a watch heard from the server.", ("group", "kind", "namespace")
        )
        # Where a kind has several watches, the one that has been silent longest is set last.
        for watcher in sorted((each.watcher for each in engine.cache.informers()), key=lambda each: -each.heard_at):
            age.labels(watcher.gvk.group, watcher.gvk.kind, watcher.namespace).set(now - watcher.heard_at)
        running = gauge("ctrlfwk_tasks_running", "Objects whose task runs.", ("controller", "step"))
        tasks = engine.scheduler.tasks.count()
        self._tasks_seen.update(tasks)
        for task in self._tasks_seen:
            running.labels(*task).set(tasks[task])
        age = gauge("ctrlfwk_credential_age_seconds", "Time since a credential's version was published.", _SECRET)
        late = gauge("ctrlfwk_credential_overdue_seconds", "Time since its rotation was due, or 0.", _SECRET)
        for (name, _), credentials in self._credentials.items():
            for key, (published_at, due_at) in credentials.items():
                age.labels(name, key.namespace, key.name).set(time.monotonic() - published_at)
                late.labels(name, key.namespace, key.name).set(max(time.monotonic() - due_at, 0))
        in_stage = gauge("ctrlfwk_procedure_stage_seconds", "Time that a procedure has been in its stage.", _STAGE)
        for (name, owner), procedures in self._procedures.items():
            for procedure, stage, since in procedures:
                in_stage.labels(name, owner.namespace, owner.name, procedure, stage).set(time.monotonic() - since)
        gauge("ctrlfwk_asyncio_tasks", "Tasks on the event loop.", ()).set(len(asyncio.all_tasks()))
        return registry


@contextmanager
def _counting(counter: Counter, *labels: str) -> Iterator[None]:
    results = {result: counter.labels(*labels, result) for result in ("success", "error")}
    try:
        yield
    except BaseException:
        results["error"].inc()
        raise
    results["success"].inc()
