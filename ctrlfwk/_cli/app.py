"""The command's entry. Each command imports what it needs only when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from ctrlfwk._cli.check import check
from ctrlfwk._cli.crds import crds
from ctrlfwk._cli.dev import dev
from ctrlfwk._cli.init import init
from ctrlfwk._cli.manifests import manifests
from ctrlfwk._cli.models import models
from ctrlfwk._cli.plan import plan
from ctrlfwk._cli.release import release
from ctrlfwk._cli.run import run
from ctrlfwk._model.errors import TerminalError, UsageError

app = typer.Typer(
    help="Write, run and ship Kubernetes operators in Python.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They would print local variables.
    rich_markup_mode=None,
)
for command in (init, dev, check, run, plan, crds, models, manifests, release):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(show_version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    if show_version:
        from importlib.metadata import version

        print(f"ctrlfwk {version('ctrlfwk')}")
        raise typer.Exit


def main() -> None:
    # kr8s imports httpx, which loads its own command line, with click, rich and pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        app(prog_name="ctrlfwk")
    except Exception as error:
        from ctrlfwk._client.errors import ApiError

        if not isinstance(error, UsageError | TerminalError | ApiError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
