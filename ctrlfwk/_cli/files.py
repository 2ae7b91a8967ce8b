"""The YAML and JSON files that commands are given."""

import sys
from contextlib import nullcontext

from ctrlfwk._model.documents.reader import Document, read_documents
from ctrlfwk._model.errors import UsageError


def read_file(name: str) -> list[Document]:
    """The objects in a file, or in stdin for `-`. There is at least one."""
    source = "stdin" if name == "-" else name
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            documents = read_documents(file, source)
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}. Give a YAML or JSON file, or - for stdin.") from None
    if documents:
        return documents
    raise UsageError(f"{source} holds no object. Give a file with at least one.")
