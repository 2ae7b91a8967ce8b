"""The program that ends a cluster whose parent died without doing so: `python reaper.py PARENT_PID FOLDER`.

It leads the process group that the cluster's programs join. Linux's parent-death signal cannot do this job: it fires
when the starting *thread* ends, removes no folder, and does not exist on macOS.
"""

import os
import shutil
import signal
import sys
import time


def main(parent: int, folder: str) -> None:
    # What signals a whole tree of processes at once must not take away the one that cleans up.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    while os.getppid() == parent:
        time.sleep(0.1)

    for _ in range(50):  # The programs may write new files until the folder itself is gone.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            break
        time.sleep(0.1)
    os.killpg(os.getpid(), signal.SIGKILL)  # Last, since it ends this process too.


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
