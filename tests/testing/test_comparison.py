from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk.testing._safety.comparison import compare, render, spell, without
from ctrlfwk.testing._safety.plan import Course, Fault, Point, Visit, plan_trials

trees = st.recursive(
    st.none() | st.integers() | st.text(max_size=10),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", max_size=2), inner, max_size=3),
    max_leaves=8,
)


def paths(clean_runs, trial, **keywords):
    return [spell(each.path) for _, found in compare(clean_runs, trial, **keywords) for each in found]


def passwords(*values):
    return {f"stage {n}": {"secrets": {"login": {"data": {"key": value * 8}}}} for n, value in enumerate(values)}


@given(trees, trees)
def test_a_trial_that_repeats_the_first_clean_run_never_differs(first, second):
    runs = [{"end": {"outside": tree}} for tree in (first, second)]
    assert paths(runs, runs[0]) == []


def test_a_generated_value_may_be_any_but_must_change_just_when_a_clean_runs_does():
    kept, rotated = [passwords("a", "a"), passwords("b", "b")], [passwords("a", "b"), passwords("c", "d")]
    assert paths(kept, passwords("x", "x")) == paths(rotated, passwords("x", "y")) == []
    assert paths(kept, passwords("x", "y")) == paths(rotated, passwords("x", "x")) == ["secrets.login.data.key"]


def test_objects_with_generated_names_are_matched_by_turn():
    def run(*names, color="red"):
        return {"end": {"configmaps": {name: {"data": {"color": color}} for name in names}}}

    clean = [run("fixed", "a1"), run("fixed", "b2")]
    assert paths(clean, run("fixed", "c3")) == []
    assert paths(clean, run("fixed", "c3", "d4")) == ["configmaps.<generated 2>"]
    assert "configmaps.<generated 1>.data.color" in paths(clean, run("fixed", "c3", color="blue"))


def test_a_trial_that_skips_states_may_do_less_but_not_more():
    def run(count):
        return {"end": {"creates": {"jobs": {"migrate": count}}}}

    assert paths([run(2)] * 2, run(1), skips_states=True) == []
    assert paths([run(2)] * 2, run(1)) == paths([run(2)] * 2, run(3), skips_states=True) == ["creates.jobs.migrate"]


def test_a_secrets_value_is_masked_wherever_it_was_copied_and_however_long():
    def run(value):
        return {"end": {"secrets": {"s": {"data": {"key": value}}}, "outside": {"dsn": f"db://{value}@host"}}}

    redactor, old, new = Redactor(), "old-" * 100, "new-" * 100
    redactor.learn({"kind": "Secret", "stringData": {"a": old, "b": new}})
    ((_, found),) = compare([run(old)] * 2, run(new))
    text = render(found, ("clean", "trial"), redactor)
    assert "'db://***@host'" in text and "old-" not in text and "new-" not in text
    assert [spell(each.path) for each in without(found, ["secrets.s"])] == ["outside.dsn"]


def test_every_write_gets_each_fault_and_every_mark_a_crash():
    write, mark = Point(0, "PATCH", 1), Point(1, "mark", 1)
    visits = [Visit(write, "w", True), Visit(mark, "m", False)]
    plans = list(plan_trials("abcd", 1, Course(visits, (), False, False, False, ())))
    expected = {Fault(write, "before"), Fault(write, "after"), Fault(write, "lost"), Fault(mark, "before")}
    assert {plan.fault for plan in plans if plan.fault} == expected
    assert len({plan.title for plan in plans}) == len(plans)
