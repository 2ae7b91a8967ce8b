"""Writes generated files into a folder, and never changes one that someone else wrote or edited.

Each file starts with a checksum of its path and its text. So it tells by itself whether it is still as we left it,
and a copy under another name is its maker's.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from ctrlfwk._features.bundles.rights import RBAC_GROUP
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json

_NOTICE = "Written by `ctrlfwk manifests`, which stops if this file was edited. Checksum: "
_CHECKSUM = re.compile(rf"(?<={re.escape(_NOTICE)})[0-9a-f]{{16}}")


def group_by_file(objects: Iterable[Json]) -> dict[str, list[Json]]:
    """A file for the CRDs, one for RBAC, and one for each other kind."""
    files: defaultdict[str, list[Json]] = defaultdict(list)
    for each in objects:
        kind, is_rbac = each["kind"], each["apiVersion"].startswith(RBAC_GROUP)
        stem = "crds" if kind == "CustomResourceDefinition" else "rbac" if is_rbac else kind.lower()
        files[f"{stem}.yaml"].append(each)
    return files


def write_folder(folder: Path, files: Mapping[str, str]) -> list[str]:
    """Also removes what an earlier run wrote and this one does not. Gives a line for each change."""
    wanted = {name: _sign(name, text) for name, text in files.items()}
    try:
        ours = _read_unedited(folder, {Path(name).parent for name in wanted})
        if theirs := [name for name in wanted if name not in ours and os.path.lexists(folder / name)]:
            raise UsageError(
                f"{folder} has {', '.join(theirs)}, which this command did not write, or which was edited since. "
                "Nothing was written. Move that away, or give another --output."
            )
        changed = [name for name in wanted if wanted[name] != ours.get(name)]
        for name in changed:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(wanted[name], "utf-8", newline="\n")
        stale = sorted(ours.keys() - wanted.keys())
        for name in stale:
            (folder / name).unlink()
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or folder}: {error.strerror}. Give another --output.") from None
    return [f"Wrote {folder / name}" for name in changed] + [f"Removed {folder / name}" for name in stale]


def _sign(name: str, text: str) -> str:
    # The only JSON is a JSON Schema, which has a keyword for comments.
    text = f'{{\n  "$comment": "{_NOTICE}",{text[1:]}' if name.endswith(".json") else f"# {_NOTICE}\n{text}"
    return text.replace(_NOTICE, _NOTICE + _checksum(name, text), 1)


def _checksum(name: str, text: str) -> str:
    return hashlib.sha256(f"{name}\n{text}".encode()).hexdigest()[:16]


def _read_unedited(folder: Path, parents: Iterable[Path]) -> dict[str, str]:
    found = {}
    for path in (path for parent in parents for path in (folder / parent).glob("*")):
        if path.suffix in (".yaml", ".json") and path.is_file() and not path.is_symlink():
            # As text, so that the line endings of a checkout on Windows are no edit.
            name, text = path.relative_to(folder).as_posix(), path.read_text("utf-8-sig", "replace")
            if (match := _CHECKSUM.search(text)) and match[0] == _checksum(name, _CHECKSUM.sub("", text, count=1)):
                found[name] = text
    return found
