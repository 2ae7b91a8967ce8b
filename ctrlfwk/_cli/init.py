"""`ctrlfwk init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ctrlfwk._cli.options import flag


def init(
    name: Annotated[Path, typer.Argument(metavar="NAME", help="The project's folder, such as my-operator.")],
    kind: Annotated[str, flag("KIND", "The custom resource's kind.", "--kind")] = "Greeting",
    group: Annotated[str | None, flag("DOMAIN", "Its API group. Default: NAME.example.com.")] = None,
) -> None:
    """Write a small operator project that works at once. No file is ever overwritten."""
    from ctrlfwk._deploy.project.scaffold import plan_project, write_project

    project = plan_project(name, kind, group)
    written = "\n".join(f"  {path}" for path in write_project(name, project))
    print(f"""Wrote the project {project.name}:
{written}

Next:
  cd {shlex.quote(str(name))}
  python3 -m venv .venv && . .venv/bin/activate
  pip install --editable '.[dev]'
  pytest
  ctrlfwk check {project.package} -f example.yaml
  ctrlfwk dev {project.package}

Its README.md goes on from there, to an image, a manifest and a Helm chart.""")
