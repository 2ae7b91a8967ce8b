"""The arguments and flags that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer


def flag(metavar: str, text: str, *names: str, **more: Any) -> Any:
    """An option that takes a value. With no `names`, it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=text, **more)


def _checked(context: str | None) -> str | None:
    from ctrlfwk._manager.settings import settings_set_by

    settings_set_by(os.environ)  # A misspelt CTRLFWK_CONTEXT must not mean the current context.
    return context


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
    flag("NAME", "The kubeconfig's context. Default: its current one.", envvar="CTRLFWK_CONTEXT", callback=_checked),
]
Namespaces = Annotated[
    list[str] | None, flag("NAME", "Serve only this namespace. Repeatable. Default: all.", "--namespace", "-n")
]
LogLevel = Annotated[str | None, flag("LEVEL", "trace, debug, info, warning or error. Default: info.")]
