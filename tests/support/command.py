"""The `ctrlfwk` command, run in the test's own process."""

import contextlib
import io
import os
import subprocess
import sys
from unittest import mock

import pytest

from ctrlfwk._cli.app import main


def ctrlfwk(*args, env=None):
    """In this process, which saves a second of imports each time."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["ctrlfwk", *map(str, args)]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.dict(os.environ, env or {}),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as end,
    ):
        main()
    return subprocess.CompletedProcess(args, end.value.code, out.getvalue(), err.getvalue())
