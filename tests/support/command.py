"""The `ctrlfwk` command, run in the test's own process."""

import contextlib
import io
import os
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from ctrlfwk._cli.app import main
from ctrlfwk._manager.process import log_sink


class Ending(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr


def ctrlfwk(*args, env=None, stdin=""):
    """In this process, which saves a second of imports each time. A traceback fails the test."""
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
    return Ending(end.value.code or 0, out.read(), err.read())


def forget_modules_of(folder):
    """A later command may find another module under the same name."""
    for name, module in list(sys.modules.items()):
        if module and str(folder) in f"{vars(module).get('__file__')}{vars(module).get('__path__')}":
            del sys.modules[name]
