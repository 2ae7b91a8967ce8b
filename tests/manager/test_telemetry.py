"""Logs, spans and events: what they say, and what they must never say."""

import base64
import json
import subprocess
import sys

import pytest
from loguru import logger
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from ctrlfwk import RequeueIn, ResourceBuilder, Step, TerminalError, steps
from ctrlfwk._engine.report.events import BURST
from ctrlfwk._manager.process.log_sink import to_json, to_text
from ctrlfwk.kinds import ConfigMap, ObjectMeta, Secret
from samples.widget import Widget, WidgetReconciler
from tests.support.replica import PORTS, Pages
from tests.support.scenes import credentials, logged, ready_widget, wait_for_username, widget


@pytest.fixture
def spans(monkeypatch):
    """Not `set_tracer_provider`, which cannot be undone."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def with_step(fn):
    class Extended(WidgetReconciler):
        def get_steps(self, ctx):
            return [steps.resolve_dynamic_dependencies(), Step("mine", fn), steps.reconcile_resources()]

        def get_log_fields(self, custom_resource):
            return {"tenant": custom_resource.name.upper()}

    return Extended()


def test_spans_nest_requests_in_steps_in_a_reconcile_that_names_its_cause(kube, spans):
    operator = kube.run(WidgetReconciler(), leader_elect=True)
    ready_widget(kube)
    operator.settle()
    kube.apply(credentials("grace"), "credentials")
    wait_for_username(kube, "grace")
    operator.settle()

    by_id = {span.context.span_id: span for span in spans()}
    apply = [span for span in spans() if span.name == "PATCH" and "configmaps" in span.attributes["url.path"]][-1]
    step = by_id[apply.parent.span_id]
    reconcile = by_id[step.parent.span_id]
    assert (apply.attributes["http.response.status_code"], step.name) == (200, "step reconcile_resources")
    assert dict(reconcile.attributes) == {
        "ctrlfwk.controller": "widget",
        "ctrlfwk.object": f"{kube.namespace}/demo",
        "ctrlfwk.cause": f"Secret {kube.namespace}/credentials changed",
    }
    assert {span.name for span in spans() if span.parent is None} == {"reconcile widget"}
    assert f"trace_id={reconcile.context.trace_id:032x}" in logged(kube, "Updated ConfigMap")[0]


def test_metrics_count_what_is_traced(kube, spans):
    operator = kube.run(WidgetReconciler(), **PORTS)
    ready_widget(kube)
    operator.settle()
    pages, names = Pages("\n".join(kube.log)), [span.name for span in spans()]
    assert pages.total("controller_runtime_reconcile_total") == names.count("reconcile widget") > 0
    assert pages.total("controller_runtime_reconcile_time_seconds_count") == names.count("reconcile widget")
    assert pages.total("ctrlfwk_step_duration_seconds_count") == sum(name.startswith("step ") for name in names)
    assert pages.total("rest_client_requests_total", method="PATCH") == names.count("PATCH") > 0


def test_each_line_names_controller_object_step_and_the_authors_fields_in_text_and_json(kube):
    def speak(ctx):
        ctx.log.bind(count=3).info("by ctx\nforged \x1b[2J")
        logger.info("by loguru")

    lines = []
    sink = logger.add(lambda message: lines.append(json.loads(to_json(message.record))))
    try:
        kube.run(with_step(speak))
        ready_widget(kube)
    finally:
        logger.remove(sink)
    where = {"controller": "widget", "object": f"{kube.namespace}/demo", "tenant": "DEMO"}
    for start, step in (("by ctx", "mine"), ("by loguru", "mine"), ("Created ConfigMap", "reconcile_resources")):
        line = next(line for line in lines if line["message"].startswith(start))
        assert (where | {"step": step, "level": "info"}).items() <= line.items()
        assert f"INFO    [widget {kube.namespace}/demo {step}] {start}" in logged(kube, start)[0]
    assert logged(kube, "by ctx")[0].endswith(r"by ctx\nforged \x1b[2J count=3 tenant=DEMO")


@pytest.mark.parametrize("stock_sink", ["logger.remove()", ""])
def test_a_host_programs_sinks_are_left_alone(stock_sink):
    program = f"""if True:
        import sys
        from loguru import logger
        from ctrlfwk._manager.process import log_sink
        {stock_sink}
        logger.add(sys.stdout, format="host: {{message}}")
        log_sink.install("error", "json")
        logger.info("quiet")
        logger.error("loud")
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout == "host: quiet\nhost: loud\n"
    assert [json.loads(line)["message"] for line in done.stderr.splitlines()] == ([] if stock_sink else ["loud"])


def test_events_are_merged_and_rate_limited(kube):
    passes = []

    async def chatter(ctx):
        passes.append(1)
        ctx.event("Same", "again")
        ctx.event("Fresh", f"pass {len(passes)}")
        return RequeueIn(0.001) if len(passes) < 40 else None

    operator = kube.run(with_step(chatter))
    demo = ready_widget(kube)
    operator.settle()
    (same,) = [event for event in kube.events(demo) if event.reason == "Same"]
    assert same.count >= 10
    assert len([call for call in operator.calls if call.resource == "events"]) == BURST


class Port(BaseModel):
    number: int


def test_no_secret_value_shows_anywhere(kube, spans):
    password, minted = 'S3cr3t"pass/wörd-' + "0123456789" * 6, "minted-t0ken-for-a-child"

    async def leak(ctx):
        secret, how = ctx.data.credentials, ctx.custom_resource.name
        value = secret.text("password")
        if how == "log":
            ctx.log.trace("{} {!r} {} {}", value, value, secret, secret.to_wire())
            ctx.log.bind(held={"it": value}).debug(json.dumps(value))
            ctx.event("Told", f"it is {value}")
            return RequeueIn(600, f"waiting for {value}")
        if how == "caught":
            try:
                int(value)
            except ValueError:
                ctx.log.exception("no number")
            raise TerminalError(f"refused {base64.b64encode(value.encode()).decode()}")
        if how == "raised":
            raise ExceptionGroup("many", [KeyError(value), OSError(value.encode())])
        if how == "validated":
            Port(number=value)
        if how == "chained":
            try:
                Port(number=value)
            except ValueError as error:
                raise RuntimeError(f"bad port: {error}") from error
        if how == "echoed":  # The server quotes the label in its refusal.
            await ctx.client.apply(ConfigMap(metadata=ObjectMeta(name="echo", labels={"it": value})))
        return None

    class Leaky(type(with_step(leak))):
        def get_resources(self, ctx):
            def refuse(ctx, child):
                raise ValueError(f"cannot use {child.text('token')}")

            child = ResourceBuilder(ctx, Secret).with_name("child").with_after_reconcile(refuse)
            return [child.with_mutator(lambda _: Secret(string_data={"token": minted})).build()]

    lines = []
    sinks = [
        logger.add(lines.append, level="TRACE", format="{message} {extra}", diagnose=True, backtrace=True),
        logger.add(lambda message: lines.extend([to_json(message.record), to_text(message.record)]), level="TRACE"),
    ]
    try:
        operator = kube.run(Leaky())
        kube.apply(credentials(password=password), "credentials")
        for how in ("log", "caught", "raised", "validated", "chained", "echoed", "child"):
            kube.wait_for_condition(kube.apply(widget(), how), status=False)
        operator.stop()
    finally:
        for sink in sinks:
            logger.remove(sink)

    widgets = kube.list(Widget)
    places = {
        "logs": lines,
        "objects": [json.dumps(each.to_wire()) for each in widgets],
        "events": [event.message for each in widgets for event in kube.events(each)],
        "spans": [span.to_json() for span in spans()],
    }
    encoded = [base64.b64encode(value.encode()).decode()[:16] for value in (password, minted)]
    for place, texts in places.items():
        assert texts and ("***" in "".join(texts) or place == "spans")
        assert not [text for text in texts for trace in ("S3cr3t", "0123456789", minted, *encoded) if trace in text]
