"""Requests that go on in the background, while a test does something to the operator."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def traffic(send, *, pause):
    """Gives the list of what `send` has returned. If it ever raises, so does the block's end."""
    results, stopped = [], threading.Event()

    def keep_sending():
        while not stopped.wait(pause):
            results.append(send())

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(keep_sending)
        try:
            yield results
        finally:
            stopped.set()
    sending.result()
