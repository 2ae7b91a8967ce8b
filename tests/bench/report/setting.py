"""Describes where a run took place, since its figures mean nothing without that."""

import os
import platform
import re
import subprocess
import time
from pathlib import Path

import psutil

from ctrlfwk.testing._clusters.embedded.binaries import find_binaries
from tests.bench.rig.contenders import PEERS
from tests.bench.rig.environment import OPERATORS, Environment


def describe(environment: Environment) -> dict[str, str]:
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (OPERATORS / "requirements.txt").read_text(), re.MULTILINE))
    server = subprocess.check_output([find_binaries() / "kube-apiserver", "--version"], text=True)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    return {
        "date": time.strftime("%F"),
        "python": environment.version,
        "kubernetes": server.split()[-1].removeprefix("v"),
        "peers": " and ".join(f"{peer.name} {pins[peer.name]}" for peer in PEERS),
        "hardware": f"{cores} cores of {_processor()}, {memory:.0f} GiB, {platform.system()}",
        "load_at_start": f"{os.getloadavg()[0]:.1f}",
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*: (.+)$", info.read_text(), re.MULTILINE) if info.exists() else None
    return match[1] if match else platform.machine()
