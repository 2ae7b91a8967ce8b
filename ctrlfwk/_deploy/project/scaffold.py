"""Writes a new operator project from the files in `template/`, and never over one that exists."""

import importlib.util
import keyword
import os
import re
import sys
from pathlib import Path
from string import Template
from typing import NamedTuple

from ctrlfwk._deploy.project.wheel import pack_running_copy
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import DNS_LABEL
from ctrlfwk._model.schema.plural import plural_of

_TEMPLATES = Path(__file__).with_name("template")
# A repository may have these already, and the project works with any.
_DISPENSABLE = ("README.md", ".gitignore", "Makefile", ".github/")


class _Template(Template):
    delimiter = "%"  # A Dockerfile and a shell line have their own uses for `$`.


class Project(NamedTuple):
    """What the templates are filled with."""

    name: str
    """As an image, a namespace and a distribution are named."""
    package: str
    kind: str
    plural: str
    group: str


def plan_project(folder: Path, kind: str, group: str | None) -> Project:
    given = Path(os.path.abspath(folder)).name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", given) or len(given) > 40:
        raise UsageError(
            f"{given!r} cannot name a project. Use up to 40 letters, digits and dashes, from a letter on, "
            "as in my-operator."
        )
    name = given.lower().replace("_", "-")
    package = name.replace("-", "_")
    if _is_taken(package, folder):
        raise UsageError(f"The name {package} is taken in Python here. Choose another, such as my-{name}.")
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]{0,49}", kind):
        cure = "Give --kind up to 50 letters and digits, from a capital on, as in BackupPlan."
        raise UsageError(f"{kind!r} cannot name a kind. {cure}")
    if kind in _names_in_templates() or keyword.iskeyword(kind):
        raise UsageError(f"The project's code has another use for the name {kind}. Choose another --kind.")
    group = f"{name}.example.com" if group is None else group
    if not re.fullmatch(rf"{DNS_LABEL}(\.{DNS_LABEL})+", group) or len(group) > 200:
        raise UsageError(f"{group!r} cannot name an API group. Give --group a domain of yours, as in ops.example.com.")
    if re.search(r"(^|\.)(k8s|kubernetes)\.io$", group):
        raise UsageError(f"The group {group} is reserved for Kubernetes. Give --group a domain of yours.")
    return Project(name, package, kind, plural_of(kind), group)


def write_project(folder: Path, project: Project) -> list[str]:
    """Gives the paths written, from the project's folder."""
    files = _render(project)
    present = [path for path in files if os.path.lexists(folder / path)]
    in_the_way = [path for path in present if not path.startswith(_DISPENSABLE)]
    parents = {parent for path in files for parent in Path(path).parents}
    in_the_way += [str(each) for each in parents if os.path.lexists(folder / each) and not (folder / each).is_dir()]
    if in_the_way:
        raise UsageError(f"{folder} already has {', '.join(in_the_way)}. Nothing was written. Choose another folder.")
    written = [path for path in files if path not in present]
    try:
        for path in written:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(files[path])
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or folder}: {error.strerror}. Choose another folder.") from None
    return written


def _render(project: Project) -> dict[str, bytes]:
    wheel, content = pack_running_copy()
    values, files = project._asdict() | {"wheel": wheel}, {}
    for source in sorted(_TEMPLATES.rglob("*.tmpl")):
        path = _Template(source.relative_to(_TEMPLATES).with_suffix("").as_posix()).substitute(values)
        files[path] = _Template(source.read_text("utf-8")).substitute(values).encode()
    return files | {f"vendor/{wheel}": content}


def _is_taken(package: str, folder: Path) -> bool:
    if keyword.iskeyword(package) or package in (*sys.stdlib_module_names, "tests", "vendor", "pytest", "mypy", "ruff"):
        return True
    spec = importlib.util.find_spec(package)
    return bool(spec and spec.origin and not Path(spec.origin).resolve().is_relative_to(folder.resolve()))


def _names_in_templates() -> set[str]:
    code = "".join(path.read_text("utf-8") for path in _TEMPLATES.rglob("*.py.tmpl"))
    imports = re.findall(r"^from \S+ import (.+)$", code, re.MULTILINE)
    return {name for names in imports for name in names.split(", ")}
