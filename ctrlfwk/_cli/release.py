"""`ctrlfwk release`."""

import re
from typing import Annotated, Any

import typer

from ctrlfwk._cli.options import Kubeconfig, KubeContext, Targets, flag
from ctrlfwk._model.errors import UsageError


def release(
    targets: Targets,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Annotated[
        list[str] | None,
        flag("NAME", "Only there. Repeatable. Default: CTRLFWK_NAMESPACE, or all.", "--namespace", "-n"),
    ] = None,
    reconciler: Annotated[
        list[str] | None, flag("NAME", "Only this reconciler, which the code need not have any more. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")] = False,
) -> None:
    """Remove the finalizers, annotations, conditions and webhook configurations of an operator that is gone.

    No cleanup runs and no child is deleted. To have that done, delete the objects while the operator runs.
    With --namespace, a webhook configuration stays if it serves other namespaces too.
    """
    import asyncio

    from ctrlfwk._cli.targets import load_kinds, load_parts
    from ctrlfwk._client.api import connect
    from ctrlfwk._client.auth.login import Login
    from ctrlfwk._deploy.release.marks import Release
    from ctrlfwk._deploy.release.scope import scopes_by_name, scopes_of
    from ctrlfwk._engine.primary.tags import tags_of
    from ctrlfwk._manager.parts import sort_parts
    from ctrlfwk._manager.settings import Settings
    from ctrlfwk._runtime.cache.cache import Cache

    for name in reconciler or ():
        if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            raise UsageError(f"{name!r} is no reconciler's name. Give its `name`, or else its kind in lower case.")
    if reconciler:
        scopes, hooks, webhooks = scopes_by_name(load_kinds(targets), reconciler), None, None
    else:
        reconcilers, hooks = sort_parts(load_parts(targets))
        scopes, webhooks = scopes_of(reconcilers), hooks.classes if hooks else []
    given: dict[str, Any] = {"kubeconfig": kubeconfig, "context": context, "namespace": namespace}
    settings = Settings(**{name: value for name, value in given.items() if value is not None and value != []})

    async def work() -> Release:
        async with connect(Login(settings.kubeconfig, settings.context)) as api:
            cache = Cache(api.dry() if dry_run else api, namespaces=settings.namespace, tags_of=tags_of)
            done = Release(cache, settings.namespace, typer.echo, dry_run=dry_run)
            await done.run(scopes, webhooks)
            return done

    done = asyncio.run(work())
    for converter in hooks.converters if hooks else ():
        print(f"With its conversion webhook gone, {converter.gvk.kind} works only as {converter.gvk.version}.")
    summary = f"{_count(len(done.released), 'object')} and {_count(done.strays, 'stray reference')}"
    print(f"Would release {summary}. Nothing was changed." if dry_run else f"Released {summary}.")
    if done.failures:
        typer.echo("Error: not everything was released. Mend what FAILED above, and run this again.", err=True)
        raise typer.Exit(1)
    limits = [f"the namespace {name}" for name in settings.namespace]
    limits += [f"the reconciler {name}" for name in reconciler or ()]
    if limits and not done.released and not done.strays:  # A misspelt name would pass for work that is done.
        typer.echo(f"Warning: Found no object to release. Check the spelling of {' and '.join(limits)}.", err=True)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
