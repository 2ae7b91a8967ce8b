"""`make demo`: the Widget's story, told with `ctrlfwk dev` and kubectl, and checked against the cluster."""

import json
import shlex
import sys
import time
from pathlib import Path

from rich.console import Console

from ctrlfwk import UsageError
from ctrlfwk.testing._clusters.embedded.binaries import find_binaries
from tests.support.kubectl import Kubectl
from tests.support.program import Program

MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
WIDGET = """\
apiVersion: samples.ctrlfwk.com/v1
kind: Widget
metadata: {name: demo}
spec:
  secretRef: {name: demo-credentials}
"""


class Stage:
    """Where the story is shown: what a user would type, what the operator logs, and what has been checked."""

    def __init__(self, console, operator, kubectl, started):
        self._console, self._operator, self._kubectl = console, operator, kubectl
        self._logged = len(operator.lines)
        self._started = started
        self._scene = 0

    def scene(self, title):
        # A pause for the reader, unless the machine is slow enough as it is.
        if self._console.is_terminal and time.monotonic() - self._started < 12:
            time.sleep(1)
        self._scene += 1
        self._console.print(f"\n{self._scene}. {title}", style="bold")

    def type(self, arguments, stdin=""):
        self._show(f"$ kubectl {arguments}" + (f" <<EOF\n{stdin}EOF" if stdin else ""), "cyan")
        self._show(self._kubectl(*shlex.split(arguments), stdin=stdin))

    def check(self, claim, subject, holds):
        """Wait until the live object, or `None` for an absent one, bears the claim out."""

        def is_true():
            return holds(self._kubectl.get(*subject.split()))

        self._operator.wait_until(is_true, f"this: {claim}")
        for line in self._operator.lines[self._logged :]:
            self._logged += 1
            self._show(f"operator: {line}", "dim")
        self._show(f"{'✓' if self._console.encoding.startswith('utf') else 'ok:'} {claim}", "green")

    def _show(self, text, style=None):
        for line in text.splitlines():
            self._console.print(f"   {line}", style=style)


def ready(widget):
    conditions = widget.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == "Ready"), {"status": "", "message": ""})


def users(secret):
    return [each["name"] for each in json.loads(secret["metadata"].get("annotations", {}).get(MANAGED_BY, "[]"))]


def tell(stage):
    widget, secret, config = "widget demo", "secret demo-credentials", "configmap demo-config"

    stage.scene("A Widget needs a Secret that is not there. It waits, and says for what.")
    stage.type("apply -f -", WIDGET)
    stage.check(
        "The Widget is not Ready, and names the Secret.",
        widget,
        lambda live: ready(live)["status"] == "False" and "demo-credentials" in ready(live)["message"],
    )
    stage.check("It has no ConfigMap yet.", config, lambda live: live is None)
    stage.type(f"get {widget} -o jsonpath='{{.status.conditions[0].message}}'")

    stage.scene("The Secret appears. A watch wakes the Widget, and it turns Ready.")
    stage.type("create secret generic demo-credentials --from-literal=username=ada --from-literal=password=demo")
    stage.check("The Widget is Ready.", widget, lambda live: ready(live)["status"] == "True")
    stage.check("Its ConfigMap has the username ada.", config, lambda live: live and live["data"]["username"] == "ada")
    stage.check("The Secret's annotation names the Widget.", secret, lambda live: users(live) == ["demo"])
    stage.type("get widgets")

    stage.scene("The Secret is rotated, and the ConfigMap follows.")
    stage.type(f"""patch {secret} -p '{{"stringData": {{"username": "grace", "password": "new"}}}}'""")
    stage.check("The ConfigMap has the username grace.", config, lambda live: live["data"]["username"] == "grace")
    stage.type(f"get {config} -o jsonpath='{{.data}}'")

    stage.scene("The Widget is deleted, and leaves nothing behind.")
    stage.type(f"delete {widget}")
    stage.check("The Widget is gone.", widget, lambda live: live is None)
    stage.check("So is its ConfigMap.", config, lambda live: live is None)
    stage.check(
        "The Secret stays, and its annotation is gone.",
        secret,
        lambda live: live and MANAGED_BY not in live["metadata"].get("annotations", {}),
    )


def main():
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    find_binaries()  # Here, so that a first download shows its progress.
    started = time.monotonic()
    console.print("The Widget operator, samples/widget.py, on a real kube-apiserver.", style="bold")
    console.print("   $ ctrlfwk dev samples.widget", style="cyan")
    command = (sys.executable, "-m", "ctrlfwk", "dev", "samples.widget")
    with Program(*command, cwd=Path(__file__).parents[2]) as operator:
        with console.status("Starting etcd, the API server and the operator..."):
            kubectl = Kubectl.pasted(operator.expect("export KUBECONFIG="))
            operator.expect("The operator is running")
        console.print(f"   The cluster is up, with the Widget's CRD, after {time.monotonic() - started:.1f} s.")
        tell(Stage(console, operator, kubectl, started))
    if operator.wait():
        raise AssertionError(f"ctrlfwk dev did not stop cleanly:\n{operator.output}")
    console.print(f"\nAll checks passed, and the cluster is gone: {time.monotonic() - started:.1f} s.", style="bold")
    console.print(f"To play with it: {Path(sys.executable).with_name('ctrlfwk')} dev samples.widget")


if __name__ == "__main__":
    try:
        main()
    except (AssertionError, UsageError) as error:
        sys.exit(f"The demo failed. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
