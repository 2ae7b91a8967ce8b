"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Targets = Annotated[
    list[str],
    typer.Argument(metavar="TARGET...", help="A module, such as my.operator, or a Python file.", show_default=False),
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        envvar="CTRLFWK_KUBECONFIG", help="The kubeconfig file. Default: KUBECONFIG, ~/.kube/config, or in-cluster."
    ),
]
KubeContext = Annotated[
    str | None,
    typer.Option("--context", envvar="CTRLFWK_CONTEXT", help="The kubeconfig's context. Default: its current one."),
]
