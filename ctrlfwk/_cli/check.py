"""`ctrlfwk check`."""

import contextlib
import sys
from enum import StrEnum
from typing import Annotated

import typer

from ctrlfwk._cli.options import Targets


class Form(StrEnum):
    text = "text"
    json = "json"


def check(
    targets: Targets,
    filename: Annotated[
        str, typer.Option("--filename", "-f", metavar="FILE", help="An object that works, and what it depends on.")
    ],
    explore: Annotated[int, typer.Option(min=0, metavar="N", help="How many changes of the spec to try.")] = 20,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the random ones among those changes.")] = 0,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave out a kind of trial, such as copy, or a field. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Let this differ, as a finding prints it. Repeatable.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="For each stage to come to rest.")] = 60,
    output: Annotated[Form, typer.Option("--output", "-o", help="The form of the summary.")] = Form.text,
) -> None:
    """Find an operator's bugs from one example, on an embedded cluster. Your own cluster is never touched.

    It changes each field of the spec, and tries crashes, lost events, a restore and more. Providers, steps and hooks
    are really called. The exit code is 0 for no finding, 1 for findings, and 2 for an error.
    """
    from ctrlfwk._cli.checking import run_check, to_json, to_text
    from ctrlfwk._cli.failure import exit_2_on_failure

    with exit_2_on_failure("check"):
        with contextlib.redirect_stdout(sys.stderr):  # An author's print() must not land in the JSON.
            options = {"explore": explore, "seed": seed, "skip": skip or (), "ignore": ignore or (), "timeout": timeout}
            report = run_check(targets, filename, options)
        print(to_text(report) if output is Form.text else to_json(report))
    raise typer.Exit(1 if report.findings else 0)
