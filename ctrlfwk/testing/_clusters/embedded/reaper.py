"""The program that ends a cluster whose parent died without doing so: `python reaper.py PARENT_PID FOLDER`.

It leads the process group that the cluster's programs join. Linux's parent-death signal cannot do this job: it fires
when the starting *thread* ends, removes no folder, and does not exist on macOS.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import time


def main(parent: int, folder: str) -> None:
    # What signals a whole tree of processes at once must not take away the one that cleans up.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    # The pipe closes the moment that the parent dies, unless a fork of it holds a copy; hence the look at the pid.
    while os.getppid() == parent and not select.select([sys.stdin], [], [], 0.5)[0]:
        pass

    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # Out of the group, to outlive it.
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying program may still write a file.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            break
        time.sleep(0.1)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
