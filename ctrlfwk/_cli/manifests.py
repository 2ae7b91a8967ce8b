"""`ctrlfwk manifests`."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ctrlfwk._cli.options import Targets, flag
from ctrlfwk._model.errors import UsageError


def manifests(
    targets: Targets,
    image: Annotated[str, flag("IMAGE", "The operator's image. Its entry point is ctrlfwk.", "--image")],
    namespace: Annotated[
        str | None, flag("NAME", "Where the operator runs. A chart needs none.", "--namespace", "-n")
    ] = None,
    name: Annotated[
        str | None, flag("NAME", "Keep it the same in every version. Default: the first target's.", "--name")
    ] = None,
    create_namespace: Annotated[
        bool, typer.Option(help="Include the Namespace, if the operator is to be all that it holds.")
    ] = False,
    watch_namespace: Annotated[
        list[str] | None, flag("NAME", "Serve only this namespace, with Roles. Repeatable.")
    ] = None,
    replicas: Annotated[
        int | None, flag("N", "How many pods. Default: 1, or 2 with webhooks.", min=0, max=2**31 - 1)
    ] = None,
    shards: Annotated[int, flag("N", "Spread the objects over N Leases, and so over the pods.")] = 1,
    env: Annotated[list[str] | None, flag("NAME=VALUE", "A variable for the operator. Repeatable.")] = None,
    env_from_secret: Annotated[
        list[str] | None, flag("NAME", "A Secret whose keys become variables. Repeatable.")
    ] = None,
    cpu: Annotated[str, flag("AMOUNT", "The CPU request.")] = "100m",
    memory: Annotated[str, flag("AMOUNT", "The memory request and limit.")] = "256Mi",
    image_pull_secret: Annotated[list[str] | None, flag("NAME", "A Secret to pull the image with. Repeatable.")] = None,
    volume: Annotated[
        list[str] | None, flag("KIND:NAME:PATH", "Mount a secret, configmap, pvc or emptydir. Repeatable.")
    ] = None,
    cert_manager: Annotated[
        bool, typer.Option("--cert-manager", help="Have cert-manager make the webhooks' certificate.")
    ] = False,
    crds: Annotated[bool, typer.Option(help="Include the CRDs. Turn off if they are installed otherwise.")] = True,
    monitoring: Annotated[bool, typer.Option("--monitoring", help="Add a metrics Service and a PodMonitor.")] = False,
    form: Annotated[
        Literal["yaml", "helm", "kustomize"],
        flag("yaml|helm|kustomize", "One printed file, a Helm chart or a kustomization.", "--format"),
    ] = "yaml",
    output: Annotated[Path | None, flag("DIR", "The folder of the chart or kustomization.")] = None,
) -> None:
    """Make what installs, upgrades or downgrades the operator: one file for kubectl, a chart or a kustomization.

    It needs no cluster, and gives the same bytes each time. The namespace must exist before you apply it.
    """
    from unittest import mock

    from ctrlfwk._cli.targets import load_models, load_parts, module_in_image
    from ctrlfwk._deploy.manifest.chart import build_chart, in_release_namespace
    from ctrlfwk._deploy.manifest.chart_template import RELEASE_NAMESPACE
    from ctrlfwk._deploy.manifest.folder import write_folder
    from ctrlfwk._deploy.manifest.kustomization import build_kustomization
    from ctrlfwk._deploy.manifest.objects import build_manifest
    from ctrlfwk._deploy.manifest.webhooks import build_converted_crds
    from ctrlfwk._deploy.manifest.workload import Workload, default_name, parse_volume
    from ctrlfwk._deploy.yaml_output import to_yaml
    from ctrlfwk._manager.parts import sort_parts

    if form == "yaml" and output is not None:
        raise UsageError("--output is for a folder. Add --format helm or --format kustomize, or redirect with > FILE.")
    if form != "yaml" and output is None:
        raise UsageError(f"--format {form} writes a folder. Name it with --output DIR.")
    if form != "helm" and namespace is None:
        raise UsageError("Missing option --namespace. Name the namespace that the operator runs in.")
    variables = dict(map(_variable, env or ()))
    # Kinds and rights may depend on the pod's variables. The shell's win, since a path may exist only in the pod.
    exported = {name: text for name, text in variables.items() if name and name not in os.environ}
    # What a target prints must not end up in the YAML.
    with contextlib.redirect_stdout(sys.stderr), mock.patch.dict(os.environ, exported):
        (reconcilers, hooks), models = sort_parts(load_parts(targets)), load_models(targets)
        modules = list(dict.fromkeys(map(module_in_image, targets)))
        workload = Workload(
            modules=modules,
            image=image,
            namespace=RELEASE_NAMESPACE if namespace is None else namespace,
            name=default_name(modules[0]) if name is None else name,
            watch_namespaces=[each.strip() for given in watch_namespace or () for each in given.split(",")],
            replicas=(2 if hooks else 1) if replicas is None else replicas,
            shards=shards,
            env=variables,
            env_from_secrets=env_from_secret or (),
            cpu=cpu,
            memory=memory,
            image_pull_secrets=image_pull_secret or (),
            monitoring=monitoring,
            volumes=list(map(parse_volume, volume or ())),
            has_webhooks=bool(hooks),
            cert_manager=cert_manager and bool(hooks),
        )
        if form == "helm":
            workload, create_namespace = in_release_namespace(workload), False
        definitions = build_converted_crds(workload, hooks, models) if crds else []
        objects = build_manifest(workload, reconcilers, definitions, with_namespace=create_namespace, hooks=hooks)
    if output is None:
        sys.stdout.write(to_yaml(objects))
    else:
        files = (build_chart if form == "helm" else build_kustomization)(workload, objects)
        print("\n".join(write_folder(output, files)) or f"{output} is up to date.")


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:  # The text is not repeated: it may be a credential.
        raise UsageError("An --env has no equals sign. Use --env NAME=VALUE, or --env-from-secret for a credential.")
    return name, value
