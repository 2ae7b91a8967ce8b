"""Someone who follows a page of the manual, and types its commands one by one."""

import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.command import ctrlfwk, forget_modules_of
from tests.support.program import Program


class Reader:
    def __init__(self, commands, folder):
        self.left = list(commands)
        self._state = folder / "shell-variables"
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PWD": str(folder),
            "KUBECACHEDIR": str(folder / "kubectl-cache"),
        }

    @property
    def folder(self):
        return Path(self._variables["PWD"])

    def follow(self, start, status=0):
        """Run the page's next command, which must begin like this. Gives its output."""
        return self.type(self._take(start), status)

    def start(self, start):
        """As `follow`, for a command that keeps its terminal."""
        return Program("sh", "-c", f"exec {self._take(start)}", cwd=self.folder, env=self._variables)

    def type(self, command, status=0):
        """Run what the page's prose asks for, or takes for granted."""
        done = self._run(command, "")
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _run(self, command, stdin):
        """A `ctrlfwk` that comes first runs in this process, which saves a second or two each time."""
        if not command.startswith("ctrlfwk "):
            return self._in_shell(command, stdin)
        words = shlex.split(command, comments=True)
        end = next((index for index, word in enumerate(words) if word in ("|", ">", "&&")), len(words))
        with contextlib.chdir(self.folder):
            done = ctrlfwk(*words[1:end], env=self._variables, stdin=stdin)
        forget_modules_of(self.folder)
        if done.returncode or end == len(words):
            return done
        rest = shlex.join(words[end + 1 :])
        return self._run(f"cat > {rest}" if words[end] == ">" else rest, "" if words[end] == "&&" else done.stdout)

    def _in_shell(self, command, stdin):
        # Each command has a shell of its own, which hands its variables, and so its folder, on to the next.
        shell = ["sh", "-c", f'set -a\n{command}\nset -- $?\nenv -0 > "$0"\nexit $1', self._state]
        done = subprocess.run(
            shell, cwd=self.folder, env=self._variables, input=stdin, capture_output=True, text=True, timeout=90
        )
        self._variables = dict(each.split("=", 1) for each in self._state.read_text().split("\0")[:-1])
        return done

    def _take(self, start):
        assert self.left and self.left[0].startswith(start), f"Expected {start!r}, but the page has {self.left[:1]}."
        return self.left.pop(0)
