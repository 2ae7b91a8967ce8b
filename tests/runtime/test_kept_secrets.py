"""A Secret's value stays masked after the work that read it has ended, as in the error of a connection that is kept."""

import asyncio
import base64

import pytest

from ctrlfwk import Step
from ctrlfwk.kinds import Secret
from tests.support.gadgets import gadget, reconciler
from tests.support.scenes import logged


class Pool:
    """Reads the password once, and quotes it in each later use."""

    password = None

    async def use(self, ctx):
        if self.password is None:
            self.password = (await ctx.client.get(Secret, "target")).text("password")
        elif ctx.object.spec.text == "crowd":
            await ctx.client.get(Secret, "crowd")
        elif ctx.object.spec.text:
            ctx.log.info("using {}", self.password)
            ctx.event("Using", f"using {self.password}")
            raise ConnectionError(f"refused {self.password}!")


def connected(kube, password, **attributes):
    pool = Pool()
    kube.apply(Secret(string_data={"password": password}), "target")
    kube.run(reconciler(steps=lambda ctx: [Step("use", pool.use)], **attributes))
    kube.wait_for_ready(gadget(kube))
    return pool


def assert_masked_in_failure_of(kube, name, password):
    failing = gadget(kube, name, text="fail")
    assert "refused ***!" in kube.wait_for_condition(failing, status=False).message
    kube.wait_until(
        lambda: logged(kube, "refused") and len([e for e in kube.events(failing) if "***" in e.message]) > 1
    )
    assert password not in str(kube.events(failing)) and not logged(kube, password)


@pytest.mark.parametrize(("name", "password"), [("demo", "correct-horse"), ("demo", "p@ss"), ("other", "hunter2")])
def test_a_value_that_an_earlier_reconcile_read_is_masked_though_the_secret_has_changed(kube, name, password):
    connected(kube, password)
    kube.apply(Secret(string_data={"password": "rotated-since"}), "target")
    assert_masked_in_failure_of(kube, name, password)


def test_it_is_masked_after_thousands_of_other_values(kube):
    connected(kube, "correct-horse")
    kube.apply(Secret(string_data={f"k{n}": f"value-{n}" for n in range(5000)}), "crowd")
    kube.wait_for_ready(gadget(kube, text="crowd"))
    assert_masked_in_failure_of(kube, "demo", "correct-horse")


def test_it_is_masked_outside_any_reconcile(kube):
    pools = []

    async def listen(enqueue):
        while not pools:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        raise ConnectionError(f"lost {pools[0].password}")

    pool = connected(kube, "correct-horse", listen=listen)
    kube.apply(Secret(string_data={f"k{n}": f"value-{n}" for n in range(5000)}), "crowd")
    kube.wait_for_ready(gadget(kube, text="crowd"))
    pools.append(pool)
    kube.wait_until(lambda: logged(kube, "listen failed"))
    assert logged(kube, "lost ***") and not logged(kube, "correct-horse")


def test_a_short_value_is_not_blotted_out_of_what_other_objects_say(kube):
    connected(kube, "1")
    other = kube.wait_for_condition(gadget(kube, "other", text="fail"), status=False)
    assert "refused 1!" in other.message


@pytest.mark.parametrize("way", ["get", "list"])
def test_a_value_that_was_read_through_kr8s_is_masked(kube, way):
    async def use(ctx):
        api, where = await ctx.kr8s(), ctx.object.namespace
        async with api.call_api("GET", url="secrets/target" if way == "get" else "secrets", namespace=where) as reply:
            secret = reply.json().get("items", [reply.json()])[0]
        raise ConnectionError(f"refused {base64.b64decode(secret['data']['password']).decode()}!")

    kube.apply(Secret(string_data={"password": "correct-horse"}), "target")
    kube.run(reconciler(steps=lambda ctx: [Step("use", use)]))
    assert "refused ***!" in kube.wait_for_condition(gadget(kube), status=False).message
