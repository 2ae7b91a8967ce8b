"""How long a wait has lasted, without the time that a debugger held the operator."""

import re
import sys
import threading
import time
import traceback

# A longer gap between two looks means that the loop or the whole process stood still, as at an IDE's breakpoint.
_LONGEST_GAP = 1.0
# Where pdb and its kin, and the debugger of PyCharm and VS Code, keep a thread that they have stopped.
_PROMPTS = ("interaction", "do_wait_suspend")
_DEBUGGERS = re.compile("pdb|pudb|pydevd")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._left = seconds
        self._looked_at = time.monotonic()
        self._pause = 0.004

    def pause(self) -> bool:
        """Sleep until the next look is due. False if the time is up."""
        now = time.monotonic()
        if not _is_at_a_breakpoint():
            self._left -= min(now - self._looked_at, _LONGEST_GAP)
        self._looked_at = now
        if self._left < 0:
            return False
        time.sleep(self._pause)
        self._pause = min(self._pause * 1.5, 0.1)
        return True


def _is_at_a_breakpoint() -> bool:
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]  # A wait that is typed at the test's own prompt does time out.
    frames = (frame for top in stacks.values() for frame, _ in traceback.walk_stack(top))
    return any(frame.f_code.co_name in _PROMPTS and _DEBUGGERS.search(frame.f_code.co_filename) for frame in frames)
