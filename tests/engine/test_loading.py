"""An operator pays only for the features that it uses."""

import importlib
import json
import pkgutil
import signal
import sys
from pathlib import Path

from ctrlfwk import _features
from ctrlfwk._engine.feature import Feature
from ctrlfwk._reconciler.features import FEATURES, Features
from samples.widget import Widget
from tests.support.program import Program
from tests.support.scenes import credentials, widget

INVENTORY = "inventory.ctrlfwk.com/widget"
UNUSED = (
    *(f"ctrlfwk._features.{each}" for each in ("outside", "credentials", "procedures", "bundles", "background.timers")),
    *("ctrlfwk._webhook", "ctrlfwk._deploy", "ctrlfwk.testing", "ctrlfwk._model.documents"),
    *("aiohttp", "cronsim", "cryptography.x509", "jsonpatch", "opentelemetry"),
    *("prometheus_client", "rich", "rstr", "tenacity"),
)
RUN = """
import signal, sys
from ctrlfwk._cli.app import main
signal.signal(signal.SIGUSR1, lambda *_: print("Loaded:", *filter(sys.modules.get, sys.modules), flush=True))
main()
"""


def test_a_widget_loads_no_other_feature_until_a_record_has_its_section(kube, embedded):
    def loaded():
        operator.process.send_signal(signal.SIGUSR1)
        return {each for each in operator.expect("Loaded:").split() if each.startswith(UNUSED)}

    kube.install(Widget)
    kube.apply(credentials(), "credentials")
    demo = kube.apply(widget(), "demo")
    flags = f"--kubeconfig={embedded.kubeconfig}", f"--namespace={kube.namespace}"
    with Program(sys.executable, "-c", RUN, "run", "samples.widget", *flags, cwd=Path(__file__).parents[2]) as operator:
        record = kube.wait_for_ready(demo).metadata.annotations[INVENTORY]
        assert not loaded()
        left_over = json.loads(record) | {"credentials": {"login": "1 uid"}}
        kube.patch(demo, {"metadata": {"annotations": {INVENTORY: json.dumps(left_over)}}})
        kube.wait_for(demo, lambda live: live.metadata.annotations[INVENTORY] == record)
        assert loaded() == {"ctrlfwk._features.credentials", "ctrlfwk._features.credentials.credentials"}


def test_each_section_brings_in_its_feature():
    modules = [
        importlib.import_module(each.name) for each in pkgutil.walk_packages(_features.__path__, "ctrlfwk._features.")
    ]
    members = (member for module in modules for member in vars(module).values() if isinstance(member, type))
    for feature in (each for each in members if issubclass(each, Feature) and each.section):
        assert feature in Features(FEATURES).for_sections([feature.section.key])
