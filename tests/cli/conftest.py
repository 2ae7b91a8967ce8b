import importlib
import sys

import pytest

from ctrlfwk._cli.app import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. What is imported from it is forgotten after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    importlib.invalidate_caches()
    yield tmp_path
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if module else None
        if spec and str(tmp_path) in f"{spec.origin}{vars(module).get('__path__')}":
            del sys.modules[name]


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """Runs the command in this process, and gives its status, output and errors. A traceback would fail the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ctrlfwk", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run
