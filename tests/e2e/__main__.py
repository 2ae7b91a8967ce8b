"""`make e2e`: builds the images, and runs this folder's tests on a cluster with a node. Arguments go to pytest."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.e2e import images, node
from tests.support.images import run
from tests.support.tools import find_helm, find_kustomize


def find_engine():
    """The first container engine that answers, for kind. A command may be there with no engine behind it."""
    chosen = os.environ.get("KIND_EXPERIMENTAL_PROVIDER")
    for engine in [chosen] if chosen else ["docker", "podman"]:
        try:
            run(engine, "info", timeout=60)
        except (OSError, AssertionError, subprocess.TimeoutExpired):
            continue
        return engine
    return None


def main(arguments):
    engine = find_engine()
    if not engine and (lacking := node.lacking()):
        return (
            "Error: the end-to-end tests need a cluster with a node, and this machine can make none.\n"
            "  For kind, start Docker or Podman.\n"
            f"  For the suite's own node, it needs {', and '.join(lacking)}."
        )
    print(f"Testing on kind, with {engine}." if engine else "No engine answers, so testing on the suite's own node.")
    with tempfile.TemporaryDirectory(prefix="ctrlfwk-e2e-") as folder:
        # Now, since the suite's own node has no route out.
        find_helm()
        find_kustomize()
        archives = images.build_all(engine, Path(folder))
        os.environ["E2E_ARCHIVES"] = os.pathsep.join(map(str, archives))
        pytest = [sys.executable, "-m", "pytest", "tests/e2e", "--timeout=600", *arguments]
        if not engine:
            return node.run_beside_node(pytest, archives, Path(folder))
        pytest += ["--ctrlfwk-cluster=kind", "--cluster-name=ctrlfwk-e2e"]
        return subprocess.call(pytest, env=os.environ | {"KIND_EXPERIMENTAL_PROVIDER": engine})


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main(sys.argv[1:]))
