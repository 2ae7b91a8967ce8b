"""`ctrlfwk crds`."""

import contextlib
import sys
from typing import Annotated

import typer

from ctrlfwk._cli.options import Targets, flag
from ctrlfwk._model.errors import UsageError


def crds(
    targets: Targets,
    webhook_url: Annotated[
        str | None, flag("URL", "With a conversion: where the operator runs, outside the cluster.")
    ] = None,
    namespace: Annotated[
        str | None, flag("NAME", "With a conversion: where it runs, inside.", "--namespace", "-n")
    ] = None,
    name: Annotated[str | None, flag("NAME", "With --namespace: as for `ctrlfwk manifests`.", "--name")] = None,
    cert_manager: Annotated[
        bool, typer.Option("--cert-manager", help="With --namespace: as for `ctrlfwk manifests`.")
    ] = False,
) -> None:
    """Print the CRDs of the custom resources that the targets define or reconcile."""
    from ctrlfwk._cli.targets import load_conversions, load_models, module_name
    from ctrlfwk._deploy.crd.definition import build_crds
    from ctrlfwk._deploy.manifest.webhooks import build_converted_crds
    from ctrlfwk._deploy.manifest.workload import Workload, default_name
    from ctrlfwk._deploy.yaml_output import to_yaml
    from ctrlfwk._manager.settings import without_environment
    from ctrlfwk._webhook.configuration import Placement, build_conversions

    with contextlib.redirect_stdout(sys.stderr):  # A stray print() must not end up in the YAML.
        models, hooks = load_models(targets), load_conversions(targets)
    if not hooks:
        definitions = build_crds(models)
    elif namespace and not webhook_url:
        name = default_name(module_name(targets[0])) if name is None else name
        workload = Workload(modules=(), image="unused", namespace=namespace, name=name, cert_manager=cert_manager)
        definitions = build_converted_crds(workload, hooks, models)
    elif webhook_url and not namespace:
        placement = Placement(name="", namespace="", url=without_environment(webhook_url=webhook_url).webhook_url)
        definitions = build_crds(models, build_conversions(hooks, models, placement))
    else:
        raise UsageError(
            f"{hooks.converters[0].gvk.kind} has a conversion, so its CRD must say where the operator runs. "
            "Give either --webhook-url https://HOST:PORT, outside the cluster, or --namespace NAME, inside."
        )
    sys.stdout.write(to_yaml(definitions))
