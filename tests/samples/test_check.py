"""`ctrlfwk check` raises no false alarm on a sample."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support.manual import ROOT

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]


def check(sample, file):
    command = [sys.executable, "-m", "ctrlfwk", "check", f"samples.{sample}", "-f", file, "-o", "json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout or done.stderr
    report = json.loads(done.stdout)
    print(f"{sample}: {len(report['changes'])} changes, {len(report['trials'])} trials")
    assert report["trials"] and not report["findings"]


@pytest.mark.parametrize("sample", ["widget", "webapp", "ensemble", "bundle", "backup", "replicator", "reloader"])
def test_a_sample_passes(sample):
    check(sample, f"samples/examples/{sample}.yaml")


def test_the_postgres_sample_passes_and_leaves_nothing(postgres, tmp_path):
    database, server = yaml.safe_load_all((ROOT / "samples/examples/postgres.yaml").read_text())
    server["stringData"] = {key.replace("user", "username"): text for key, text in postgres.login.items()}
    (file := tmp_path / "example.yaml").write_text(yaml.safe_dump_all([database, server]))
    check("postgres", file)
    assert (postgres.roles(), postgres.databases()) == ({}, {})
