"""The YAML and JSON files that commands are given."""

import sys
from pathlib import Path

from ctrlfwk._model.documents.reader import Document, read_documents
from ctrlfwk._model.errors import UsageError


def read_file(name: str) -> list[Document]:
    """The objects in a file, or in stdin for `-`. There is at least one."""
    source = "stdin" if name == "-" else name
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}. Give a YAML or JSON file, or - for stdin.") from None
    if documents := read_documents(data, source):
        return documents
    raise UsageError(f"{source} holds no object. Give a file with at least one.")
