import sys

import pytest

from tests.support.kubectl import ROOT
from tests.support.program import Program
from tests.support.waiting import eventually

SOURCE = """
from ctrlfwk import Deny, Webhook
from ctrlfwk.kinds import ConfigMap

class NoMaps(Webhook[ConfigMap]):
    def validate(self, request):
        raise Deny("not here")
"""


@pytest.mark.soak
def test_dev_serves_a_webhook_with_no_flag_and_takes_it_away_when_it_ends(kube, kubectl, embedded, tmp_path):
    def create():
        return kubectl.run("create", "configmap", "a", "--dry-run=server", check=False)

    (tmp_path / "no_maps.py").write_text(SOURCE)
    flags = f"--kubeconfig={embedded.kubeconfig}", "--context=ctrlfwk-embedded", f"--namespace={kube.namespace}"
    with Program(sys.executable, "-m", "ctrlfwk", "dev", tmp_path / "no_maps.py", *flags, cwd=ROOT) as session:
        session.expect("The operator is running")
        assert kubectl.get("validatingwebhookconfiguration/no-maps.default.ctrlfwk.com")
        eventually(lambda: "not here" in create().stderr)
    eventually(lambda: create().returncode == 0)
