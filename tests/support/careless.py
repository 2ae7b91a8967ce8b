"""An operator that lets a Secret's value escape in every way that Python prints by itself."""

import asyncio
import logging
import signal
import sys
import threading
import warnings

from ctrlfwk import Reconciler, Step
from ctrlfwk.kinds import Secret
from tests.support.gadgets import Gadget

WAYS = ("task", "callback", "thread", "finalizer", "warning", "library")


def fail(text):
    raise ValueError(text)


async def fail_later(text, how=fail):
    await asyncio.sleep(0.05)
    how(text)


class Fragile:
    def __init__(self, text):
        self.text = text

    def __del__(self):
        fail(self.text)


class CarelessReconciler(Reconciler[Gadget]):
    async def listen(self, enqueue):
        if threading.current_thread() is threading.main_thread():
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, sys.exit, 7)

    def get_steps(self, ctx):
        return [Step("leak", self.leak)]

    async def leak(self, ctx):
        value = (await ctx.client.get(Secret, ctx.custom_resource.spec.target)).text("password")
        asyncio.create_task(fail_later(f"task {value}"))  # noqa: RUF006
        if threading.main_thread() is not threading.current_thread():  # pytest has hooks of its own for the rest.
            return
        asyncio.create_task(fail_later(f"exit {value}", sys.exit))  # noqa: RUF006
        asyncio.get_running_loop().call_soon(fail, f"callback {value}")
        threading.Thread(target=fail, args=(f"thread {value}",)).start()
        Fragile(f"finalizer {value}")
        warnings.warn(f"warning {value}", stacklevel=1)
        logging.getLogger("driver").error("library %s", value)
