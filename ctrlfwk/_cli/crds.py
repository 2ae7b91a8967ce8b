"""`ctrlfwk crds`."""

import sys

from ctrlfwk._cli.options import Targets


def crds(targets: Targets) -> None:
    """Print the CRDs of the custom resources that the targets define or reconcile."""
    from ctrlfwk._cli.targets import load_models
    from ctrlfwk._deploy.crd.definition import build_crds
    from ctrlfwk._deploy.yaml_output import to_yaml

    sys.stdout.write(to_yaml(build_crds(load_models(targets))))
