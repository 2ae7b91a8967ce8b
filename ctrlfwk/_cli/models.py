"""`ctrlfwk models`."""

import sys
from typing import Annotated

import typer

from ctrlfwk._cli.options import Kubeconfig, KubeContext, flag
from ctrlfwk._model.errors import UsageError


def models(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="YAML or JSON that holds CRDs, or - for stdin.")
    ] = None,
    crd: Annotated[
        list[str] | None, flag("NAME", "A CRD in the cluster, such as certificates.cert-manager.io. Repeatable.")
    ] = None,
    kind: Annotated[
        list[str] | None, flag("NAME", "Only this kind, such as Certificate, so that it imports fast. Repeatable.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Print typed Python models of other projects' CRDs.

    A file may be a whole release: what is no CRD is skipped. Several files or CRDs give one module.
    Times and base64 stay text, and go back as they came.
    """
    import asyncio

    from ctrlfwk._cli.files import read_file
    from ctrlfwk._client.auth.login import Login
    from ctrlfwk._deploy.codegen.crds import checked_specs, crds_in, fetch_crds
    from ctrlfwk._deploy.codegen.outline import outline_classes
    from ctrlfwk._deploy.codegen.source import write_module

    if not (files or crd):
        raise UsageError("Give a file that holds CRDs, or --crd NAME for one in the cluster.")
    found = [each for name in files or () for each in crds_in(read_file(name))]
    if crd:
        found += asyncio.run(fetch_crds(Login(kubeconfig, context), crd))
    specs = checked_specs(found)
    if unknown := set(kind or ()) - (known := {spec["names"]["kind"] for spec in specs}):
        raise UsageError(f"No CRD defines {min(unknown)!r}. Give --kind one of {', '.join(sorted(known))}.")
    chosen = [spec for spec in specs if spec["names"]["kind"] in (kind or known)]
    sys.stdout.buffer.write(write_module(outline_classes(chosen)).encode())
