"""What Python prints for an error that nobody caught has the log's format, and no Secret's value."""

import gc
import signal
import subprocess
import sys

from ctrlfwk.kinds import Secret
from tests.support.careless import WAYS, CarelessReconciler
from tests.support.gadgets import Gadget, gadget
from tests.support.replica import Replica
from tests.support.scenes import logged

VALUE = "correct-horse-battery"


def test_a_process_masks_every_uncaught_error_survives_it_and_still_obeys_a_signal_handlers_exit(
    kube, embedded, tmp_path
):
    kube.install(Gadget)
    kube.apply(Secret(string_data={"password": VALUE}), "target")
    settings = {"kubeconfig": embedded.kubeconfig, "namespace": kube.namespace}
    replica = Replica("tests.support.careless", tmp_path / "log", **settings)
    try:
        kube.wait_for_ready(gadget(kube), timeout=60)
        kube.wait_until(lambda: all(f"{way} ***" in replica.log for way in WAYS))
        kube.wait_until(lambda: "A task raised SystemExit" in replica.log)

        replica.process.send_signal(signal.SIGHUP)
        assert replica.process.wait(60) == 7
    finally:
        replica.kill()
        print(replica.log)
    assert VALUE[-10:] not in replica.log
    assert all(line["level"] for line in replica.lines)


PROGRAM = """
from ctrlfwk import Manager, Reconciler, Settings
from ctrlfwk.kinds import Secret
from tests.support.gadgets import Gadget
import sys

class Failing(Reconciler[Gadget]):
    async def get_selector(self, client):
        raise ValueError((await client.get(Secret, "target", namespace=sys.argv[2])).text("password"))

Manager(Failing(), settings=Settings(kubeconfig=sys.argv[1])).run()
"""


def test_the_error_that_ends_the_process_is_masked_too(kube, embedded):
    kube.apply(Secret(string_data={"password": VALUE}), "target")
    command = [sys.executable, "-c", PROGRAM, embedded.kubeconfig, kube.namespace]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and VALUE not in ended.stderr
    assert '"message":"The operator failed: ValueError: ***"' in ended.stderr


def test_inside_another_program_a_task_that_would_show_a_secret_is_taken_from_the_loops_own_log(kube, caplog):
    kube.apply(Secret(string_data={"password": VALUE}), "target")
    kube.run(CarelessReconciler())
    gadget(kube)
    kube.wait_until(lambda: gc.collect() >= 0 and logged(kube, "Task exception was never retrieved: ValueError"))
    assert VALUE not in caplog.text and not logged(kube, VALUE)
