"""The benchmark's verdicts must be able to go against us."""

import json
from xml.etree import ElementTree

import pytest

from tests.bench.report.chart import draw
from tests.bench.report.results import Results
from tests.bench.report.tables import Report, splice
from tests.bench.rig.failure import BenchError
from tests.bench.rig.profile import shares, split_phases
from tests.bench.rig.server import count_requests, total
from tests.bench.rig.workload import FINALIZER, MANAGED_BY, lists_readers, widget_faults
from tests.bench.scenarios.outside import busiest_second


def results(figure, **samples):
    setting = dict.fromkeys(("date", "python", "kubernetes", "hardware", "peers", "load_at_start"), "a & b")
    sizes = {"widgets": 1000, "large": 10_000, "unrelated": 3000, "siblings": 100}
    return Results(setting, sizes, 1, samples={name: {figure: values} for name, values in samples.items()})


@pytest.mark.parametrize(("ours", "is_missed"), [([1, 4, 9], False), ([1, 4.1, 9], True)])
def test_the_median_is_judged_against_the_better_peer(ours, is_missed):
    measured = results("separate_cpu", kopf=[20], cloudcoil=[10], ctrlfwk=ours)
    assert ("**Missed: 1 of 1 targets.**" in Report(measured).markdown()) == is_missed


@pytest.mark.parametrize(("ours", "is_missed"), [([9, 2.6, 3], False), ([9, 2.7, 3], True)])
def test_the_median_of_each_repeats_ratio_is_judged_against_the_floor(ours, is_missed):
    measured = results("separate_cpu", floor=[1, 2, 8], ctrlfwk=ours)
    assert ("**Missed: 1 of 1 targets.**" in Report(measured).markdown()) == is_missed
    assert ("missed" in "".join(ElementTree.fromstring(draw(measured)).itertext())) == is_missed


@pytest.mark.parametrize(("small", "is_missed"), [([2, 4, 4], False), ([4, 2, 2], True)])
def test_growth_is_judged_from_the_median_of_the_small_runs(small, is_missed):
    measured = results("separate_cpu", ctrlfwk=small)
    measured.samples["ctrlfwk"] |= {"idle_cpu": [1], "separate_large_cpu": [31]}
    assert any("less the baseline" in miss for miss in Report(measured).misses) == is_missed


@pytest.mark.parametrize(("huge", "is_missed"), [(2.6, False), (2.7, True)])
def test_cpu_at_scale_is_judged_against_the_smaller_size(huge, is_missed):
    measured = results("scale_huge_cold_cpu", ctrlfwk=[huge])
    measured.samples["ctrlfwk"]["scale_large_cold_cpu"] = [2]
    assert bool(Report(measured).misses) == is_missed


@pytest.mark.parametrize(("large", "is_missed"), [(2.6, False), (2.7, True)])
def test_cpu_at_ten_times_the_size_is_judged_against_the_usual_size(large, is_missed):
    measured = results("things_tenfold", ctrlfwk=[large])
    measured.samples["ctrlfwk"]["things_usual"] = [2]
    assert bool(Report(measured).misses) == is_missed


def test_only_tables_that_one_run_has_measured_whole_go_into_the_docs():
    measured = results("separate_cpu", floor=[2], kopf=[9], cloudcoil=[9], ctrlfwk=[3])
    measured.contenders, measured.scenarios = ["floor", "ctrlfwk"], ["separate", "crowded", "shared", "shards"]
    assert list(Report(measured).whole_sections()) == ["floor"]


def test_no_verdict_is_given_while_a_peer_is_missing():
    assert "met" not in Report(results("separate_cpu", kopf=[20], ctrlfwk=[1])).markdown()


def test_a_write_in_any_restart_is_a_miss():
    assert Report(results("restart_writes", ctrlfwk=[0, 1, 0])).misses == ["Writes in a restart: 1, against at most 0."]


def test_only_the_text_between_the_markers_is_rewritten():
    page = "a\n<!-- it:begin -->\n{}\n<!-- it:end -->\nb"
    assert splice(page.format("old"), "it", r"\1") == page.format(r"\1")
    with pytest.raises(BenchError, match="no place for the figures"):
        splice(page, "other", "new")


def test_refused_writes_count_and_the_servers_own_do_not():
    rows = [
        (200, "widgets", "status", "PATCH", "1e+06"),
        (409, "configmaps", "", "APPLY", "2"),
        (404, "secrets", "", "GET", "3"),
        (200, "secrets", "", "WATCH", "4"),
        (200, "leases", "", "PUT", "5"),
    ]
    line = 'apiserver_request_total{{code="{}",resource="{}",subresource="{}",verb="{}"}} {}\n'
    requests = count_requests("".join(line.format(*row) for row in rows))
    assert (total(requests), total(requests, ["GET"]), len(requests)) == (1_000_002, 3, 3)


def test_each_fault_of_an_end_state_is_found():
    widget = {
        "metadata": {"uid": "u", "generation": 1, "finalizers": [FINALIZER]},
        "status": {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]},
    }
    config_map = {"metadata": {"ownerReferences": [{"uid": "u", "controller": True}]}, "data": {"a": "b"}}
    assert not list(widget_faults(widget, config_map, {"a": "b"}, True))
    assert list(widget_faults(widget, None, {"a": "b"}, True)) == ["it has no ConfigMap"]
    widget["metadata"] = {"uid": "another", "generation": 2}
    assert list(widget_faults(widget, config_map, {"a": "c"}, True)) == [
        "it is not Ready",
        "it lacks the finalizer",
        "its ConfigMap has the wrong data",
        "it does not control its ConfigMap",
    ]


@pytest.mark.parametrize(
    ("listed", "readers", "is_right"),
    [([0, 1], 2, True), ([0], 2, False), ([0, 0], 2, False), ([0, 2], 2, False), (range(1000), 2000, True)],
)
def test_an_annotation_may_leave_widgets_out_only_when_it_is_full(listed, readers, is_right):
    text = json.dumps([{"namespace": "n", "name": f"w-{n}"} for n in listed])
    secret = {"metadata": {"annotations": {MANAGED_BY: text}}}
    assert lists_readers(secret, {("n", f"w-{n}") for n in range(readers)}) == is_right


def test_a_sample_counts_for_its_phase_and_for_one_part_of_the_work(tmp_path):
    reconcile = "__main__:<module>;asyncio.events:Handle._run;ctrlfwk._engine.workflow:execute"
    samples = [
        (1, "__main__:<module>;importlib._bootstrap:_find_and_load;pydantic.main:<module>"),
        (5, f"{reconcile};hashlib:new"),
        (6, f"{reconcile};loguru._logger:Logger.info;ctrlfwk._runtime.logs.log:add_scope"),
        *[(7, f"{reconcile};ctrlfwk._client.api:Api.send;ssl:SSLObject.write")] * 2,
    ]
    (file := tmp_path / "samples.json").write_text(json.dumps(samples))
    phases = split_phases(file, [(0, "start"), (5, "work")])
    assert shares(phases["start"])["Imports"] == 100
    assert {part: share for part, share in shares(phases["work"]).items() if share} == {
        "The executor and its checks": 25,
        "Log lines": 25,
        "HTTP, TLS and sockets": 50,
        "The costliest single function": 50,
    }
    assert (tmp_path / "work.folded").read_text().endswith("ssl:SSLObject.write 2\n")


def test_the_busiest_second_may_straddle_two_of_the_clock():
    assert busiest_second([0.1, 0.8, 0.9, 1.1, 1.2, 1.8, 5.0]) == 4
