"""The `ctrlfwk` command, run in the test's own process."""

import contextlib
import io
import os
import subprocess
import sys
from unittest import mock

import pytest

from ctrlfwk._cli.app import main
from ctrlfwk._manager import log_sink


def ctrlfwk(*args, env=None, stdin=""):
    """In this process, which saves a second of imports each time."""
    given, out, err = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in (stdin, "", ""))
    with (
        mock.patch.object(sys, "argv", ["ctrlfwk", *map(str, args)]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(sys, "stdin", given),
        mock.patch.object(log_sink, "install"),  # It would change the whole test run's sinks.
        mock.patch.dict(os.environ, env or {}),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as end,
    ):
        main()
    out.seek(0)
    err.seek(0)
    return subprocess.CompletedProcess(args, end.value.code or 0, out.read(), err.read())
