"""Packs the running copy of ctrlfwk into a wheel, for a new project to carry.

Wherever this copy came from, that source may be out of reach later: a folder lies outside an image's build context, a
git URL needs git and perhaps a password, and on a package index the name may be a stranger's. The copy itself is
always at hand, and is the very code that the author has tried.
"""

import base64
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from ctrlfwk._model.errors import UsageError

_PACKAGE = Path(__file__).parents[2]
_WHEEL = b"Wheel-Version: 1.0\nGenerator: ctrlfwk init\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pack_running_copy() -> tuple[str, bytes]:
    """The wheel's file name and its content, which is the same each time."""
    installed = next(iter(metadata.distributions(name="ctrlfwk")), None)
    if installed is None or installed.read_text("METADATA") is None:
        raise UsageError(
            f"This copy of ctrlfwk is not installed, so it cannot be packed. Run: pip install {_PACKAGE.parent}"
        )
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.suffix in (".py", ".pyi", ".typed", ".tmpl") and not path.match(".*.py") and path.is_file()
    }
    info = f"ctrlfwk-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if (text := installed.read_text(name)) is not None:
            files[f"{info}/{name}"] = text.encode()
    files[f"{info}/WHEEL"] = _WHEEL
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"ctrlfwk-{installed.version}-py3-none-any.whl", archive.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
