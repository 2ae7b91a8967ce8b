"""Finds the reconcilers and custom resources in the modules or files that a command is given."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ctrlfwk._model.custom_resource import CustomResource
from ctrlfwk._model.errors import UsageError
from ctrlfwk._reconcile.reconciler import Reconciler, is_concrete, kind_of
from ctrlfwk._runtime.log import describe_error

_AnyReconciler = Reconciler[Any, Any]


def load_reconcilers(targets: Sequence[str]) -> list[_AnyReconciler]:
    """Each once, however many targets export it. An instance in a module stands for its class."""
    found: dict[int, type[_AnyReconciler] | _AnyReconciler] = {}
    for target in targets:
        members = list(_reconcilers_in(import_target(target)))
        if not members:
            raise UsageError(f"{target} has no reconciler. Define or import a subclass of Reconciler[MyKind] there.")
        found |= {id(member): member for member in members}
    made = {type(member) for member in found.values()}
    return [
        _instantiate(member) if isinstance(member, type) else member
        for member in found.values()
        if not (isinstance(member, type) and member in made)
    ]


def load_models(targets: Sequence[str]) -> list[type[CustomResource[Any]]]:
    """The kinds that the targets reconcile, and those that they define. One imported just to be read is another's."""
    models: list[type[CustomResource[Any]]] = []
    for target in targets:
        module = import_target(target)
        own = [kind_of(member) for member in _reconcilers_in(module)] + [
            member
            for member in _members(module)
            if isinstance(member, type)
            and issubclass(member, CustomResource)
            and member.__kind__
            and _is_from(member, module)
        ]
        if not own:
            raise UsageError(f"{target} has no reconciler and no custom resource. Define or import one there.")
        models += own
    return list(dict.fromkeys(models))


def module_name(target: str) -> str:
    """The name under which a target is imported. A file's folder, or its package's, is made importable."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    if not (target.endswith(".py") or os.sep in target):
        return target
    path = Path(target).resolve()
    if not path.exists():
        raise UsageError(f"There is no file {target}. Give a Python file, or a module such as my.operator.")
    parts = [] if path.name == "__init__.py" else [path.name.removesuffix(".py")]
    root = path.parent
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    return ".".join(parts)


def import_target(target: str) -> ModuleType:
    name = module_name(target)
    try:
        if target.endswith(".py") and "." not in name and Path(target).name != "__init__.py":
            return _import_file(name, Path(target).resolve())
        if not all(name.split(".")):
            raise UsageError("it is no module name. Give one such as my.operator, or a Python file")
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"There is no module {target}. Run from its project's folder, or give a file.") from None
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_authors(frame.filename)]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        text = str(error) if isinstance(error, UsageError) else describe_error(error)
        raise UsageError(f"Cannot import {target}{where}: {text}") from None


def _import_file(name: str, path: Path) -> ModuleType:
    # A file called operator.py must not be taken for the standard library's module, nor replace it.
    taken = importlib.util.find_spec(name)
    if taken and taken.origin and Path(taken.origin).resolve() == path and name not in sys.stdlib_module_names:
        return importlib.import_module(name)
    name = f"_target_{name}_{abs(hash(path)):x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _is_authors(filename: str) -> bool:
    ours = str(Path(__file__).parent.parent)
    return not filename.startswith(("<", ours + os.sep, sys.base_prefix)) and "site-packages" not in filename


def _members(module: ModuleType) -> list[object]:
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    return [getattr(module, name) for name in names]


def _is_from(member: type, module: ModuleType) -> bool:
    return f"{member.__module__}.".startswith(f"{module.__name__}.") or hasattr(module, "__all__")


def _reconcilers_in(module: ModuleType) -> Iterator[type[_AnyReconciler] | _AnyReconciler]:
    members = _members(module)
    classes = [
        each for each in members if isinstance(each, type) and issubclass(each, Reconciler) and each is not Reconciler
    ]
    for each in classes:
        # One that is there only to be subclassed is not run beside its subclass.
        if any(other is not each and issubclass(other, each) for other in classes) and not each.name:
            continue
        if is_concrete(each):
            yield each
        elif not inspect.isabstract(each) and not vars(each).get("__parameters__"):
            kind_of(each)  # It says that the kind is missing.
    yield from (each for each in members if isinstance(each, Reconciler))


def _instantiate(cls: type[_AnyReconciler]) -> _AnyReconciler:
    try:
        inspect.signature(cls).bind()
    except TypeError:
        name = cls.__name__
        raise UsageError(
            f"{name} takes arguments. Put an instance into the module: reconciler = {name}(...)."
        ) from None
    return cls()
