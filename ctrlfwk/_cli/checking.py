"""Runs the safety check outside pytest, on a cluster of its own, and sums it up."""

import contextlib
import copy
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from ctrlfwk._cli.files import read_file
from ctrlfwk._cli.targets import load_parts, load_reconcilers
from ctrlfwk._features.outside.provider import providers_in
from ctrlfwk._model.errors import UsageError
from ctrlfwk._reconciler.members import overrides
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster
from ctrlfwk.testing._kube import Kube
from ctrlfwk.testing._safety.check import UNFIT, check_safety
from ctrlfwk.testing._safety.example import to_example
from ctrlfwk.testing._safety.report import Report
from ctrlfwk.testing._safety.scenario import Scenario


def run_check(targets: Sequence[str], filename: str, options: dict[str, Any]) -> Report:
    documents = read_file(filename)
    _say("Starting the embedded cluster")
    # The target comes after the cluster, since importing it may already make a client.
    with _own_cluster() as cluster, Kube(cluster, rbac=True) as kube:
        reconcilers = load_reconcilers(targets)
        example = to_example(documents, filename, reconcilers)
        scenario = Scenario(lambda: list(map(copy.copy, load_parts(targets))), example, **options)
        _say("")
        if own := [name for each in reconcilers for name in _own_code(each)]:
            print(f"These will really be called, many times: {', '.join(own)}. So will any hook or stage of yours.")
        beside = ", ".join(f"{each.object['kind']} {each.object['metadata'].get('name', '')}" for each in example.given)
        print(f"Checking {scenario.subject.kind} {scenario.subject.name}{f', given {beside}' * bool(beside)}.")
        report = check_safety(kube, scenario, _say)
    _say("")
    if unfit := next((each for each in report.findings if each.kind == UNFIT), None):
        print("Error:", unfit.message.partition("\n")[2])
        raise UsageError(f"The example in {filename} must become Ready, or the check would prove little.")
    return report


def to_text(report: Report) -> str:
    count = len(report.findings)
    found = [f"Finding {n} of {count} ({each.kind})\n\n{each}\n" for n, each in enumerate(report.findings, 1)]
    verdict = {0: "No findings", 1: "1 finding"}.get(count, f"{count} findings")
    summary = f"{verdict}. Changes explored: {len(report.changes)}. Trials passed: {len(report.trials)}."
    return "\n".join([*found, *(f"Note: {each}" for each in report.notes), summary])


@contextlib.contextmanager
def _own_cluster() -> Iterator[Cluster]:
    with EmbeddedCluster() as embedded, tempfile.TemporaryDirectory(prefix="ctrlfwk-check-") as folder:
        # Any other client in the author's code must find this cluster too, and not the user's own, or a pod's.
        for name in [name for name in os.environ if name.startswith(("CTRLFWK_", "KUBERNETES_SERVICE_"))]:
            del os.environ[name]
        os.environ |= {"KUBECONFIG": str(embedded.kubeconfig), "HYPOTHESIS_STORAGE_DIRECTORY": folder}
        with Cluster(embedded.kubeconfig, embedded=embedded) as cluster:
            yield cluster


def _own_code(reconciler: Reconciler[Any, Any]) -> Iterator[str]:
    yield from (f"the provider {name}" for name in providers_in(reconciler.owns))
    for method, what in (("get_steps", "steps"), ("lifespan", "lifespan")):
        if overrides(reconciler, method):
            yield f"the {what} of {type(reconciler).__name__}"


def _say(text: str) -> None:
    """On a terminal, each line of progress takes the place of the last."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
    elif text:
        print(text, file=sys.stderr, flush=True)
