"""`ctrlfwk dev`."""

from pathlib import Path
from typing import Annotated

import typer

from ctrlfwk._cli.options import LogLevel, Namespaces, Targets, flag
from ctrlfwk._model.errors import UsageError


def dev(
    targets: Targets,
    context: Annotated[str | None, flag("NAME", "Use this context's cluster. Default: an embedded cluster.")] = None,
    kubeconfig: Annotated[
        Path | None, flag("PATH", "The file that holds --context. Default: KUBECONFIG, or ~/.kube/config.")
    ] = None,
    namespace: Namespaces = None,
    log_level: LogLevel = None,
) -> None:
    """Start a cluster, install the CRDs and run the operator, anew whenever its source changes.

    The other settings of `ctrlfwk run` are taken from their CTRLFWK_* variables, but the cluster never is.
    Ctrl-C ends the operator and all that it started, and deletes the embedded cluster.
    """
    from ctrlfwk._cli.development.session import develop

    # An empty name, as from a shell variable that is not set, would mean the current context further down.
    if not context and (kubeconfig is not None or context is not None):
        raise UsageError(
            "ctrlfwk dev replaces CRDs and runs unfinished code, so it never takes the current context. "
            "Name one with --context NAME, or give neither --kubeconfig nor --context to get an embedded cluster."
        )
    given = {"namespace": ",".join(namespace or ()), "log_level": log_level}
    raise typer.Exit(develop(targets, kubeconfig, context, {name: value for name, value in given.items() if value}))
