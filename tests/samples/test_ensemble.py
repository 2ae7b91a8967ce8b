import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from ctrlfwk.kinds import ConfigMap
from samples.ensemble import LABEL, Ensemble, EnsembleReconciler, EnsembleSpec


def voices(kube):
    return sorted(each.name for each in kube.list(ConfigMap, selector=f"{LABEL}=choir"))


def named(count):
    return sorted(f"choir-voice-{index}" for index in range(count))


@pytest.mark.soak
def test_a_thousand_voices_converge_shrink_and_a_restart_writes_nothing(kube, tmp_path):
    operator = kube.run(EnsembleReconciler(tmp_path))
    choir = kube.wait_for_ready(kube.apply(Ensemble(spec=EnsembleSpec(voices=1000)), "choir"), timeout=120)
    assert (choir.status.voices, voices(kube)) == (1000, named(1000))
    operator.stop()
    restarted = kube.run(EnsembleReconciler(tmp_path))
    restarted.settle(timeout=120)
    assert restarted.writes == []
    assert kube.wait_for_ready(kube.patch(choir, {"spec": {"voices": 0}}), timeout=120).status.voices == 0
    assert voices(kube) == []


@contextmanager
def process(kube, embedded, registry, *flags):
    settings = {
        "CTRLFWK_KUBECONFIG": str(embedded.kubeconfig),
        "CTRLFWK_NAMESPACE": kube.namespace,
        "CTRLFWK_LOG_LEVEL": "debug",
    }
    log = registry.parent / "operator.log"
    command = [sys.executable, "-m", "samples.ensemble", "--registry", registry, *flags]
    with log.open("w") as output, subprocess.Popen(command, env=os.environ | settings, stderr=output) as running:
        try:
            yield log.read_text
        finally:
            running.kill()


@pytest.mark.parametrize(("flags", "left"), [((), 7), (("--delta-mode",), 3)], ids=["declared", "delta"])
def test_the_kill_lab(kube, embedded, tmp_path, flags, left):
    registry = tmp_path / "registry"
    kube.install(Ensemble)
    choir = kube.apply(Ensemble(spec=EnsembleSpec(voices=3)), "choir")
    with process(kube, embedded, registry, *flags):
        kube.wait_for_ready(choir, timeout=60)
    assert (voices(kube), os.listdir(registry)) == (named(3), [f"{kube.namespace}.choir"])

    kube.patch(choir, {"spec": {"voices": 7}})
    with process(kube, embedded, registry, "--slow-reconcile", "600", *flags) as log:
        kube.wait_until(lambda: "Rehearsing 7 voices" in log(), timeout=60)
    assert voices(kube) == named(3)

    with process(kube, embedded, registry, *flags) as log:
        assert kube.wait_for_ready(choir, timeout=60).status.voices == 7
        assert voices(kube) == named(left)
        assert '"level":"error"' not in log() and '"level":"warning"' not in log()
        kube.delete(choir)
        kube.wait_until_gone(choir)
    assert os.listdir(registry) == []
    kube.wait_until(lambda: not voices(kube))
