"""A program that runs beside a test or the demo, with its output at hand."""

import subprocess
import threading
import time

_PATIENCE = 90


class Program:
    def __init__(self, *command, **options):
        self.lines = []
        self._read = 0
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
        self._reader = threading.Thread(target=self._collect, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.wait()
        finally:
            self.process.kill()

    @property
    def output(self):
        return "\n".join(self.lines)

    def wait(self):
        """Its exit status, once all of its output is in."""
        status = self.process.wait(_PATIENCE)
        self._reader.join(_PATIENCE)
        return status

    def wait_until(self, check, what):
        deadline = time.monotonic() + _PATIENCE
        while True:
            has_ended = not self._reader.is_alive()
            if result := check():
                return result
            if has_ended or time.monotonic() > deadline:
                raise AssertionError(f"Waited in vain for {what}. The program's output:\n{self.output}")
            time.sleep(0.02)

    def expect(self, text):
        """The next line that holds this text."""

        def scan():
            for line in self.lines[self._read :]:
                self._read += 1
                if text in line:
                    return line
            return None

        return self.wait_until(scan, repr(text))

    def _collect(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.lines.append(line.rstrip("\n"))
