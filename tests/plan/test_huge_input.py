"""A huge file or exception is refused or cut, and forges no line."""

import pytest

from ctrlfwk import Step
from ctrlfwk._runtime.logs.log import QUOTE
from ctrlfwk.kinds import Secret
from tests.support.gadgets import Gadget, gadget, reconciler

FORGED = "No changes."
HUGE = [f"start\n{FORGED}\r{FORGED}\n" + filler * 2**20 + f"\n{FORGED}\nend" for filler in "x\n"]


def assert_cut(text):
    assert len(text) < 30_000 and text.count("\n") < 300 and FORGED not in text.splitlines()
    assert "RuntimeError: start" in text and "characters cut" in text and f"{QUOTE}end" in text


def test_a_file_of_three_gigabytes_is_refused(plan, tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(3 * 2**30)
    result = plan(reconciler(), "-f", file.name)
    assert result.returncode == 2 and "limit of 64 MiB" in result.stderr


@pytest.mark.parametrize("text", HUGE, ids=["one line", "many lines"])
def test_a_steps_huge_exception_is_cut_in_the_log_and_in_the_plan(kube, plan, text):
    async def fail(ctx):
        raise RuntimeError(text)

    failing = reconciler(steps=lambda _: [Step("fail", fail, dry_run_safe=True)])
    kube.install(Gadget)
    demo = gadget(kube)
    assert_cut(plan(failing).output + "\n".join(kube.log))
    kube.log.clear()
    kube.run(failing)
    kube.wait_for_condition(demo, status=False)
    assert_cut(kube.wait_until(lambda: next((line for line in kube.log if "Traceback" in line), None)))


@pytest.mark.parametrize("text", HUGE, ids=["one line", "many lines"])
def test_a_huge_exception_that_ends_the_plan_is_cut(kube, plan, text):
    async def fail(_):
        raise RuntimeError(text)

    kube.install(Gadget)
    result = plan(reconciler(get_selector=fail))
    assert result.returncode == 2
    assert_cut(result.stderr)


def test_a_secrets_value_is_masked_before_the_exception_is_cut(kube):
    async def fail(ctx):
        raise RuntimeError((await ctx.client.get(Secret, "it")).text("password") * 5000)

    kube.apply(Secret(string_data={"password": "hunter2-" * 3 + "."}), "it")
    kube.run(reconciler(steps=lambda _: [Step("fail", fail)]))
    kube.wait_for_condition(gadget(kube), status=False)
    kube.wait_until(lambda: "Traceback" in str(kube.log))
    assert "hunter" not in str(kube.log)
