"""`ctrlfwk run` as a real process, and what its ports say."""

import http.client
import json
import re
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

PORTS = {"metrics_bind_address": "127.0.0.1:0", "health_probe_bind_address": "127.0.0.1:0"}
QUICK_LEASE = {
    "leader_election_lease_duration": 4,
    "leader_election_renew_deadline": 3,
    "leader_election_retry_period": 0.3,
}


class Pages:
    """The endpoints of an operator that was given `PORTS`, found by its log."""

    def __init__(self, log):
        self._port = int(re.search(r"Serving .* on port (\d+)", log)[1])

    def get(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=20)
        try:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def samples(self):
        return [each for family in text_string_to_metric_families(self.get("/metrics")[1]) for each in family.samples]

    def values(self, metric, /, **labels):
        return [each.value for each in self.samples() if each.name == metric and labels.items() <= each.labels.items()]

    def total(self, metric, /, **labels):
        return sum(self.values(metric, **labels))


class Replica:
    def __init__(self, target, log_file, **settings):
        flags = []
        for name, value in settings.items():
            flag = "--" + name.replace("_", "-")
            values = value if isinstance(value, list) else [value]
            flags += [flag] if value is True else [f"{flag}={each}" for each in values]
        self._log_file = log_file
        with log_file.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "ctrlfwk", "run", target, *flags],
                cwd=Path(__file__).parents[2],
                stdout=log,
                stderr=log,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log_file.read_text()

    @property
    def lines(self):
        return [json.loads(line) for line in self.log.split("\n")[:-1]]

    @property
    def pages(self):
        return Pages(self.log)

    def kill(self):
        self.process.kill()
        self.process.wait()
