import importlib
import sys

import pytest

from tests.support.command import forget_modules_of


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. What is imported from it is forgotten after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    importlib.invalidate_caches()
    yield tmp_path
    forget_modules_of(tmp_path)
