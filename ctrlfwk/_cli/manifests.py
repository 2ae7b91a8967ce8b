"""`ctrlfwk manifests`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ctrlfwk._cli.options import Targets


class Format(StrEnum):
    YAML = "yaml"
    HELM = "helm"
    KUSTOMIZE = "kustomize"


def _flag(flag: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(*flag.split(), metavar=metavar, help=text, **limits)


def manifests(
    targets: Targets,
    image: Annotated[str, _flag("--image", "IMAGE", "The operator's image. Its entry point is ctrlfwk.")],
    namespace: Annotated[
        str | None, _flag("--namespace -n", "NAME", "Where the operator runs. A chart needs none.")
    ] = None,
    name: Annotated[
        str | None, _flag("--name", "NAME", "Keep it the same in every version. Default: the first target's.")
    ] = None,
    create_namespace: Annotated[
        bool, typer.Option(help="Include the Namespace, if the operator is to be all that it holds.")
    ] = False,
    watch_namespace: Annotated[
        list[str] | None, _flag("--watch-namespace", "NAME", "Serve only this namespace, with Roles. Repeatable.")
    ] = None,
    replicas: Annotated[
        int | None, _flag("--replicas", "N", "How many pods. Default: 1, or 2 with webhooks.", min=0, max=2**31 - 1)
    ] = None,
    shards: Annotated[int, _flag("--shards", "N", "Spread the objects over N Leases, and so over the pods.")] = 1,
    env: Annotated[list[str] | None, _flag("--env", "NAME=VALUE", "A variable for the operator. Repeatable.")] = None,
    env_from_secret: Annotated[
        list[str] | None, _flag("--env-from-secret", "NAME", "A Secret whose keys become variables. Repeatable.")
    ] = None,
    cpu: Annotated[str, _flag("--cpu", "AMOUNT", "The CPU request.")] = "100m",
    memory: Annotated[str, _flag("--memory", "AMOUNT", "The memory request and limit.")] = "256Mi",
    image_pull_secret: Annotated[
        list[str] | None, _flag("--image-pull-secret", "NAME", "A Secret to pull the image with. Repeatable.")
    ] = None,
    volume: Annotated[
        list[str] | None, _flag("--volume", "KIND:NAME:PATH", "Mount a secret, configmap, pvc or emptydir. Repeatable.")
    ] = None,
    cert_manager: Annotated[
        bool, typer.Option("--cert-manager", help="Have cert-manager make the webhooks' certificate.")
    ] = False,
    crds: Annotated[bool, typer.Option(help="Include the CRDs. Turn off if they are installed otherwise.")] = True,
    monitoring: Annotated[bool, typer.Option("--monitoring", help="Add a metrics Service and a PodMonitor.")] = False,
    form: Annotated[
        Format, _flag("--format", "yaml|helm|kustomize", "One printed file, a Helm chart or a kustomization.")
    ] = Format.YAML,
    output: Annotated[Path | None, _flag("--output", "DIR", "The folder of the chart or kustomization.")] = None,
) -> None:
    """Make what installs, upgrades or downgrades the operator: one file for kubectl, a chart or a kustomization.

    It needs no cluster, and gives the same bytes each time. The namespace must exist before you apply it.
    """
    from ctrlfwk._cli.targets import load_models, load_parts
    from ctrlfwk._deploy.crd.definition import build_crds
    from ctrlfwk._deploy.manifest.chart import build_chart, in_release_namespace
    from ctrlfwk._deploy.manifest.chart_template import RELEASE_NAMESPACE
    from ctrlfwk._deploy.manifest.folder import write_folder
    from ctrlfwk._deploy.manifest.kustomization import build_kustomization
    from ctrlfwk._deploy.manifest.objects import build_manifest
    from ctrlfwk._deploy.manifest.volume import Volume
    from ctrlfwk._deploy.manifest.workload import Workload, default_name
    from ctrlfwk._deploy.yaml_output import to_yaml
    from ctrlfwk._manager.parts import sort_parts

    _check_destination(form, output, namespace)
    variables = dict(map(_variable, env or ()))
    # What a target prints must not end up in the YAML.
    with contextlib.redirect_stdout(sys.stderr), _exported(variables):
        (reconcilers, hooks), models = sort_parts(load_parts(targets)), load_models(targets)
        modules = list(dict.fromkeys(map(_module_in_image, targets)))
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
            volumes=list(map(Volume.parse, volume or ())),
            has_webhooks=bool(hooks),
            cert_manager=cert_manager and bool(hooks),
        )
        if form is Format.HELM:
            workload, create_namespace = in_release_namespace(workload), False
        if hooks and crds:
            from ctrlfwk._deploy.manifest.webhooks import build_converted_crds

            definitions = build_converted_crds(workload, hooks, models)
        else:
            definitions = build_crds(models) if crds else []
        objects = build_manifest(workload, reconcilers, definitions, with_namespace=create_namespace, hooks=hooks)
    if output is None:
        sys.stdout.write(to_yaml(objects))
    else:
        files = (build_chart if form is Format.HELM else build_kustomization)(workload, objects)
        print("\n".join(write_folder(output, files)) or f"{output} is up to date.")


@contextlib.contextmanager
def _exported(variables: dict[str, str]) -> Iterator[None]:
    """Kinds and rights may depend on the pod's variables. The shell's win, since a path may exist only in the pod."""
    added = {name: text for name, text in variables.items() if name and name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _check_destination(form: Format, output: Path | None, namespace: str | None) -> None:
    from ctrlfwk._model.errors import UsageError

    if form is Format.YAML and output is not None:
        raise UsageError("--output is for a folder. Add --format helm or --format kustomize, or redirect with > FILE.")
    if form is not Format.YAML and output is None:
        raise UsageError(f"--format {form} writes a folder. Name it with --output DIR.")
    if form is not Format.HELM and namespace is None:
        raise UsageError("Missing option --namespace. Name the namespace that the operator runs in.")


def _module_in_image(target: str) -> str:
    """A path of this machine means nothing in the image."""
    from ctrlfwk._cli.targets import module_name
    from ctrlfwk._model.errors import UsageError

    module = module_name(target)
    if module.partition(".")[0] in sys.stdlib_module_names:
        raise UsageError(
            f"The image would import {target} as {module}, which is the standard library's. "
            "Rename it, or move it into a package."
        )
    return module


def _variable(text: str) -> tuple[str, str]:
    from ctrlfwk._model.errors import UsageError

    name, equals, value = text.partition("=")
    if not equals:  # The text is not repeated: it may be a credential.
        raise UsageError("An --env has no equals sign. Use --env NAME=VALUE, or --env-from-secret for a credential.")
    return name, value
