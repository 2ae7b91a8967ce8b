"""Prometheus metrics, under controller-runtime's names and labels so that existing dashboards work."""

import asyncio
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ctrlfwk._client.http.transport import Request
from ctrlfwk._manager.engine import Engine
from ctrlfwk._model.identity import GVK, ObjectKey
from ctrlfwk._runtime.observer import Observer
from ctrlfwk._runtime.queue.work_queue import Item, Result

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_CONTROLLER, _QUEUE = ("controller",), ("name", "controller")
_STEP, _KIND, _CALL = ("controller", "step"), ("group", "kind"), ("controller", "provider", "call")
_REQUEST, _HOOK, _HOOK_CODE = ("code", "method", "host"), ("webhook",), ("webhook", "code")
_SECRET = ("controller", "secret_namespace", "secret")
_STAGE = ("controller", "object_namespace", "object", "procedure", "stage")
# The library adds a series with each counter's birth time, and turns that off only for the whole process.
_CREATED = re.compile(rb"(?m)^(# \w+ )?\w+_created[ {].*\n")

_Seconds = dict[tuple[str, ...], float]
"""By the labels that follow the controller."""


class Metrics(Observer):
    def __init__(self, host: str, controllers: list[str]) -> None:
        self._host = host
        self._registry = CollectorRegistry()
        self._waiting: dict[tuple[str, ObjectKey], frozenset[GVK]] = {}
        self._since: dict[tuple[Gauge, str, ObjectKey], _Seconds] = {}
        """For a gauge of ages and an owner, the time from which each series counts."""
        counter, gauge = partial(Counter, registry=self._registry), partial(Gauge, registry=self._registry)
        histogram = partial(Histogram, registry=self._registry, buckets=_SECONDS)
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
        self._requests = counter("rest_client_requests_total", "Requests to the API server, but for watches.", _REQUEST)
        self._steps = histogram("ctrlfwk_step_duration_seconds", "How long a step takes.", _STEP)
        self._hooks = counter("controller_runtime_webhook_requests_total", "Requests to our webhooks.", _HOOK_CODE)
        self._hook_time = histogram("controller_runtime_webhook_latency_seconds", "How long one takes.", _HOOK)
        self._timer_runs = counter("ctrlfwk_timer_runs_total", "Runs of a timer.", (*_STEP, "result"))
        self._lateness = histogram("ctrlfwk_timer_delay_seconds", "How long after it was due a timer starts.", _STEP)
        self._task_failures = counter("ctrlfwk_task_failures_total", "Tasks that raised.", _STEP)
        self._waiters = gauge("ctrlfwk_objects_waiting", "Objects that wait for a dependency.", ("controller", *_KIND))
        self._age = gauge("ctrlfwk_credential_age_seconds", "Time since a credential's version was published.", _SECRET)
        self._overdue = gauge("ctrlfwk_credential_overdue_seconds", "Time since its rotation was due, or 0.", _SECRET)
        self._stage = gauge("ctrlfwk_procedure_stage_seconds", "Time that a procedure has been in its stage.", _STAGE)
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
        self._queued.labels(controller, controller).observe(asyncio.get_running_loop().time() - item.since)
        with self._time.labels(controller).time(), self._worked.labels(controller, controller).time():
            yield

    def reconciled(self, controller: str, result: Result) -> None:
        is_requeued = result.requeue_after is not None
        is_terminal = result.failed and result.retry_within is None
        outcome = "error" if result.failed else "requeue_after" if is_requeued else "success"
        self._total.labels(controller, outcome).inc()
        if result.failed:
            self._errors.labels(controller).inc()
        if is_terminal:
            self._terminal.labels(controller).inc()
        if is_requeued or (result.failed and not is_terminal):
            self._retries.labels(controller, controller).inc()

    def step(self, controller: str, name: str) -> AbstractContextManager[object]:
        return self._steps.labels(controller, name).time()

    def waiting(self, controller: str, key: ObjectKey, kinds: frozenset[GVK]) -> None:
        for gvk in kinds ^ self._waiting.pop((controller, key), frozenset()):
            self._waiters.labels(controller, gvk.group, gvk.kind).inc(1 if gvk in kinds else -1)
        if kinds:
            self._waiting[controller, key] = kinds

    def timer(self, controller: str, name: str, lateness: float) -> AbstractContextManager[object]:
        self._lateness.labels(controller, name).observe(lateness)
        return _counting(self._timer_runs, controller, name)

    @contextmanager
    def provider_call(self, controller: str, provider: str, call: str) -> Iterator[None]:
        labels = controller, provider, call
        with self._call_time.labels(*labels).time(), _counting(self._calls, *labels):
            yield

    def credentials(self, controller: str, owner: ObjectKey, ages: Mapping[ObjectKey, tuple[float, float]]) -> None:
        for index, gauge in enumerate((self._age, self._overdue)):
            self._count_up(gauge, controller, owner, {(key.namespace, key.name): ages[key][index] for key in ages})

    def procedures(self, controller: str, owner: ObjectKey, stages: Mapping[str, tuple[str, float]]) -> None:
        ages: _Seconds = {(owner.namespace, owner.name, name, stage): age for name, (stage, age) in stages.items()}
        self._count_up(self._stage, controller, owner, ages)

    def _count_up(self, gauge: Gauge, controller: str, owner: ObjectKey, ages: _Seconds) -> None:
        self._since[gauge, controller, owner] = {labels: time.monotonic() - age for labels, age in ages.items()}
        if not ages:
            del self._since[gauge, controller, owner]

    def task_failed(self, controller: str, name: str) -> None:
        self._tasks_seen.add((controller, name))
        self._task_failures.labels(controller, name).inc()

    def answered(self, request: Request, code: int) -> None:
        self._requests.labels(str(code or "<error>"), request.method, self._host).inc()

    def webhook_answered(self, path: str, code: int, seconds: float) -> None:
        self._hooks.labels(path, str(code)).inc()
        self._hook_time.labels(path).observe(seconds)

    def render(self, engine: Engine) -> tuple[int, bytes]:
        """The default registry comes along: it has the process's figures, and the author's own."""
        for ages in (self._age, self._overdue, self._stage):
            ages.clear()
        for (ages, controller, _), series in self._since.items():
            for labels, since in series.items():
                ages.labels(controller, *labels).set(max(time.monotonic() - since, 0))
        ours = _CREATED.sub(b"", generate_latest(self._registry))
        return 200, ours + generate_latest(self._read_gauges(engine)) + generate_latest(REGISTRY)

    def _read_gauges(self, engine: Engine) -> CollectorRegistry:
        registry, now = CollectorRegistry(), asyncio.get_running_loop().time()
        gauge = partial(Gauge, registry=registry)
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
            budget.labels(name).set(min(engine.scheduler.budget, engine.scheduler.limits[name]))
            depth.labels(name, name).set(len(controller.queue))
            unfinished.labels(name, name).set(sum(ages))
            longest.labels(name, name).set(max(ages, default=0))
        leading = gauge("leader_election_master_status", "1 while this replica holds the Lease.", ("name",))
        if election := engine.election:
            for shard in range(engine.settings.shards):
                leading.labels(election.lease_name(shard)).set(election.holds(shard))
        age = gauge("ctrlfwk_watch_age_seconds", "Time since a watch heard from the server.", (*_KIND, "namespace"))
        # Where a kind has several watches, the one that has been silent longest is set last.
        for watcher in sorted((each.watcher for each in engine.cache.informers()), key=lambda each: -each.heard_at):
            age.labels(watcher.gvk.group, watcher.gvk.kind, watcher.namespace).set(now - watcher.heard_at)
        running = gauge("ctrlfwk_tasks_running", "Objects whose task runs.", _STEP)
        tasks = engine.scheduler.tasks.count()
        self._tasks_seen.update(tasks)
        for task in self._tasks_seen:
            running.labels(*task).set(tasks[task])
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
