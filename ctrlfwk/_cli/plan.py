"""`ctrlfwk plan`."""

import contextlib
import os
import sys
from typing import Annotated, Literal

import typer

from ctrlfwk._cli.options import Kubeconfig, KubeContext, flag
from ctrlfwk._model.errors import UsageError


def plan(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A module, such as my.operator, or a Python file.")],
    subject: Annotated[
        str | None, typer.Argument(metavar="[KIND/NAME]", help="One object, or a KIND for all of it. Default: all.")
    ] = None,
    filename: Annotated[
        list[str] | None, flag("FILE", "Plan applying this file, or - for stdin. Repeatable.", "--filename", "-f")
    ] = None,
    namespace: Annotated[
        str | None, flag("NAME", "Default: the context's, or all if no object is named.", "--namespace", "-n")
    ] = None,
    output: Annotated[
        Literal["text", "json", "mermaid"], typer.Option("--output", "-o", help="The form of the plan.")
    ] = "text",
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Show what the target's reconcilers would do, and change nothing.

    The exit code is 0 for no change, 1 for changes, and 2 for an error.

    KIND is a name, plural or short name, with or without its group. Your own output goes to stderr, and NO_COLOR turns
    colour off. As with kubectl apply, a field that a file no longer has is removed only if kubectl apply had set it.
    """
    import asyncio

    from ctrlfwk._cli.failure import exit_2_on_failure
    from ctrlfwk._cli.files import read_file
    from ctrlfwk._cli.targets import load_conversions, load_reconcilers
    from ctrlfwk._client.auth.login import Login
    from ctrlfwk._deploy.plan.forms.json_form import to_json
    from ctrlfwk._deploy.plan.forms.mermaid_form import to_mermaid
    from ctrlfwk._deploy.plan.forms.text_form import to_text
    from ctrlfwk._deploy.plan.planner import make_plan
    from ctrlfwk._manager.process import log_sink

    with exit_2_on_failure("plan"):
        if subject and filename:
            raise UsageError("Give KIND/NAME or -f, not both.")
        documents = [document for name in filename or () for document in read_file(name)]
        log_sink.install("info", "text")
        with contextlib.redirect_stdout(sys.stderr):  # An author's print() must not land in the JSON.
            reconcilers = load_reconcilers([target])
            login = Login(kubeconfig, context)
            hooks = load_conversions([target]) if documents else None
            result = asyncio.run(
                make_plan(reconcilers, login, subject=subject, documents=documents, namespace=namespace, hooks=hooks)
            )
        if output == "text":
            colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
            text = to_text(result, colour=colour)
        else:
            text = to_json(result) if output == "json" else to_mermaid(result)
    typer.echo(text.encode(), nl=False)
    raise typer.Exit(result.exit_code)
