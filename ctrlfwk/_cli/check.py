"""`ctrlfwk check`."""

import contextlib
import dataclasses
import json
import sys
from typing import Annotated, Literal

import typer

from ctrlfwk._cli.options import Targets, flag


def check(
    targets: Targets,
    filename: Annotated[str, flag("FILE", "An object that works, and what it depends on.", "--filename", "-f")],
    explore: Annotated[int, flag("N", "How many changes of the spec to try.", min=0)] = 20,
    seed: Annotated[int, flag("N", "Chooses the random ones among those changes.")] = 0,
    skip: Annotated[
        list[str] | None, flag("NAME", "Leave out a kind of trial, such as copy, or a field. Repeatable.")
    ] = None,
    ignore: Annotated[list[str] | None, flag("PATH", "Let this differ, as a finding prints it. Repeatable.")] = None,
    timeout: Annotated[float, flag("SECONDS", "For each stage to come to rest.", min=0)] = 60,
    output: Annotated[
        Literal["text", "json"], flag("text|json", "The form of the summary.", "--output", "-o")
    ] = "text",
) -> None:
    """Find an operator's bugs from one example, on an embedded cluster. Your own cluster is never touched.

    It changes each field of the spec, and tries crashes, lost events, a restore and more. Providers, steps and hooks
    are really called. The exit code is 0 for no finding, 1 for findings, and 2 for an error.
    """
    from ctrlfwk._cli.checking import run_check, to_text
    from ctrlfwk._cli.failure import exit_2_on_failure

    with exit_2_on_failure("check", as_json=output == "json"):
        with contextlib.redirect_stdout(sys.stderr):  # An author's print() must not land in the JSON.
            options = {"explore": explore, "seed": seed, "skip": skip or (), "ignore": ignore or (), "timeout": timeout}
            report = run_check(targets, filename, options)
        print(to_text(report) if output == "text" else json.dumps(dataclasses.asdict(report), indent=2))
    raise typer.Exit(1 if report.findings else 0)
