"""The README and the pages under docs/, taken apart into blocks and shell commands."""

import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    page.stem.replace("-", "_").lower(): page.read_text()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, *languages):
    return fenced(PAGES[page], *languages)


def fenced(markdown, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", markdown, re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(text) for language, text in found if language in languages]


def shell_commands(page):
    """In order. A quote or a backslash carries a command on to the next line."""
    command = ""
    for line in "".join(blocks(page, "sh", "bash")).replace("\\\n", " ").splitlines(keepends=True):
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:
            continue
        if words:
            yield command.strip()
        command = ""
    assert not command, f"A quote is never closed on the page {page}: {command}"
