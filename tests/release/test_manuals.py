"""The programs in the manuals of earlier releases, with their tests, on today's code."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.manual import PAGES, fenced

# Its account has one name for all objects, so the deletion of a copy takes the original's.
_COPY = {"test_testing.py::test_registering_is_safe": "It also tries a replace, a copy"}
BROKEN = {"1.0": _COPY, "1.1": _COPY}
"""By release, each test that fails, with words from its step in the changelog."""


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("released", "broken"), BROKEN.items(), indirect=["released"], ids=list(BROKEN))
def test_each_program_runs_or_the_changelog_has_its_step(released, broken, tmp_path):
    shutil.copytree(released / "samples", tmp_path / "samples")
    for page in [released / "README.md", *released.glob("docs/*.md")]:
        if code := fenced(page.read_text(), "python"):
            (tmp_path / f"test_{page.stem.replace('-', '_').lower()}.py").write_text("\n\n".join(code))
    options = ["-o", "ctrlfwk_rbac=true", "-o", "asyncio_mode=auto", "--continue-on-collection-errors", "--tb=short"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"\b\d\d+ passed", done.stdout), done.stdout + done.stderr
    assert set(re.findall(r"^(?:FAILED|ERROR) (test_\S+)", done.stdout, re.MULTILINE)) == set(broken), done.stdout
    assert [words for words in broken.values() if words not in PAGES["changelog"]] == []
