"""`sampled.py FILE ARGS...` runs the command `ctrlfwk ARGS...`, and leaves samples of its stack in a JSON file.

The timer counts CPU. cProfile would charge each call for its own work, and so inflate code that makes many small ones.
"""

import atexit
import json
import signal
import sys
import time
from pathlib import Path

path, samples = Path(sys.argv.pop(1)), []


def sample(_, frame):
    stack = []
    while frame:
        stack.append(f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}")
        frame = frame.f_back
    samples.append((time.monotonic(), ";".join(reversed(stack))))


@atexit.register
def save():
    signal.setitimer(signal.ITIMER_PROF, 0)
    path.write_text(json.dumps(samples))


signal.signal(signal.SIGPROF, sample)
signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)

from ctrlfwk._cli.app import main  # noqa: E402  # The imports are part of what is measured.

main()
