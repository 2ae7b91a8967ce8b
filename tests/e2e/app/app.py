"""What the tests' workloads run. It answers with its DATABASE_DSN, and crashes if that starts with `broken`."""

import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

DSN = os.environ.get("DATABASE_DSN", "")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(DSN.encode())


if __name__ == "__main__":
    if DSN.startswith("broken"):
        # As real programs do, it gives its secret away.
        Path("/dev/termination-log").write_text(f"Cannot connect to {DSN}")
        sys.exit(3)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    print("Serving")
    HTTPServer(("", 8080), Handler).serve_forever()
