"""`ctrlfwk models`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ctrlfwk._cli.options import Kubeconfig, KubeContext


def models(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="YAML or JSON that holds CRDs, or - for stdin.", show_default=False),
    ] = None,
    crd: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A CRD in the cluster, such as certificates.cert-manager.io. Repeatable."),
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this kind, such as Certificate, so that it imports fast. Repeatable."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Print typed Python models of other projects' CRDs.

    A file may be a whole release: what is no CRD is skipped. Several files or CRDs give one module, which does not need
    the dev extra. Times and base64 stay text, and go back as they came.
    """
    import asyncio

    from ctrlfwk._deploy.codegen.crds import checked_specs
    from ctrlfwk._deploy.codegen.outline import outline_classes
    from ctrlfwk._deploy.codegen.source import write_module
    from ctrlfwk._model.errors import UsageError

    if not (files or crd):
        raise UsageError("Give a file that holds CRDs, or --crd NAME for one in the cluster.")
    found = [each for name in files or () for each in _from_file(name)]
    if crd:
        found += asyncio.run(_from_cluster(crd, kubeconfig, context))
    specs = checked_specs(found)
    if unknown := set(kind or ()) - (known := {spec["names"]["kind"] for spec in specs}):
        raise UsageError(f"No CRD defines {min(unknown)!r}. Give --kind one of {', '.join(sorted(known))}.")
    chosen = [spec for spec in specs if spec["names"]["kind"] in (kind or known)]
    sys.stdout.buffer.write(write_module(outline_classes(chosen)).encode())


def _from_file(name: str) -> list[tuple[str, dict[str, Any]]]:
    """A project's whole release will do: what is no CRD is skipped."""
    from ctrlfwk._cli.files import read_file
    from ctrlfwk._deploy.codegen.crds import is_crd
    from ctrlfwk._model.errors import UsageError

    documents = read_file(name)
    if crds := [(f"{each.source}:{each.line}", each.object) for each in documents if is_crd(each.object)]:
        return crds
    raise UsageError(
        f"{documents[0].source} holds no CustomResourceDefinition: its first object is a "
        f"{documents[0].object['kind']!r}. Give the file that defines the kind, or --crd NAME for one in the cluster."
    )


async def _from_cluster(
    names: list[str], kubeconfig: Path | None, context: str | None
) -> list[tuple[str, dict[str, Any]]]:
    from ctrlfwk._client.api import connect
    from ctrlfwk._client.auth.login import Login
    from ctrlfwk._client.discovery import Discovery
    from ctrlfwk._deploy.crd.installation import CRD
    from ctrlfwk._model.errors import UsageError
    from ctrlfwk._model.identity import ObjectKey

    found = []
    login = Login(kubeconfig, context)
    try:
        async with connect(login) as api:
            endpoint = await Discovery(api).find(CRD)
            for name in names:
                crd = await endpoint.get(ObjectKey(name)) if name else None
                if crd is None:
                    raise UsageError(
                        f"The cluster has no CRD {name!r}. Give its plural and group, as `kubectl get crds` shows them."
                    )
                found.append((f"the cluster's {name}", json.loads(crd)))
    finally:
        await login.close()
    return found
