"""How long a wait has lasted, without the time that a debugger held the operator."""

import faulthandler
import re
import tempfile
import time

# A longer gap between two looks means that the loop or the whole process stood still, as at an IDE's breakpoint.
_LONGEST_GAP = 1.0
_LONGEST_PAUSE = 0.1
# Where pdb and its kin, and the debugger of PyCharm and VS Code, keep a thread that they have stopped.
_PROMPT = re.compile(rb"(pdb|pudb|pydevd).* in (interaction|do_wait_suspend)$", re.MULTILINE)


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._left = seconds
        self._looked_at = time.monotonic()
        self._pause = 0.004

    def pause(self) -> bool:
        """Sleep until the next look is due. False if the time is up."""
        now = time.monotonic()
        gap = min(now - self._looked_at, _LONGEST_GAP)
        if (self._pause < _LONGEST_PAUSE and gap < self._left) or not _is_at_a_breakpoint():
            self._left -= gap
        self._looked_at = now
        if self._left < 0:
            return False
        time.sleep(self._pause)
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
        return True


def _is_at_a_breakpoint() -> bool:
    # Walking the frames of a thread that is running can crash Python 3.11. This holds the GIL all through.
    with tempfile.TemporaryFile() as file:
        faulthandler.dump_traceback(file)
        file.seek(0)
        stacks = file.read().split(b"\n\n")
    # A wait that is typed at the test's own prompt does time out.
    return any(_PROMPT.search(stack) for stack in stacks if not stack.startswith(b"Current thread"))
