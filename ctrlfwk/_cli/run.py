"""`ctrlfwk run`."""

import gc
import os
import signal
from typing import Annotated

import typer

from ctrlfwk._cli.options import Kubeconfig, KubeContext, LogLevel, Namespaces, Targets, flag

# At the default, the collector scans each reconcile in flight, and each module as it loads, and finds nothing.
_YOUNG_OBJECTS = 20_000


# The values stay text here: Settings checks them, for flags and variables alike.
def run(
    invocation: typer.Context,
    targets: Targets,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Namespaces = None,
    max_concurrent_reconciles: Annotated[str | None, flag("N", "For all reconcilers together. Default: 48.")] = None,
    reconcile_timeout: Annotated[str | None, flag("TIME", "Cancel a reconcile after this. Default: 5m.")] = None,
    resync_period: Annotated[str | None, flag("TIME", "Reconcile everything this often. Default: 10h.")] = None,
    watch_strategy: Annotated[
        str | None, flag("server|client", "Where selectors are matched. Default: server.")
    ] = None,
    leader_elect: Annotated[bool | None, typer.Option(help="Reconcile only while holding a Lease.")] = None,
    leader_election_namespace: Annotated[str | None, flag("NAME", "Default: the pod's or the context's.")] = None,
    leader_election_id: Annotated[str | None, flag("NAME", "The Lease's name. Default: <name>.<group>.")] = None,
    leader_election_lease_duration: Annotated[str | None, flag("TIME", "Default: 15s.")] = None,
    leader_election_renew_deadline: Annotated[str | None, flag("TIME", "Default: 10s.")] = None,
    leader_election_retry_period: Annotated[str | None, flag("TIME", "Default: 2s.")] = None,
    shards: Annotated[str | None, flag("N", "Spread the objects over N Leases. Default: 1.")] = None,
    shard_scope: Annotated[str | None, flag("MODULE:FUNCTION", "What picks a shard. Default: the namespace.")] = None,
    graceful_shutdown_timeout: Annotated[str | None, flag("TIME", "The longest drain. Default: 30s.")] = None,
    metrics_bind_address: Annotated[str | None, flag("[HOST]:PORT", "Serve /metrics here.")] = None,
    health_probe_bind_address: Annotated[str | None, flag("[HOST]:PORT", "Serve /healthz and /readyz here.")] = None,
    webhook_bind_address: Annotated[str | None, flag("[HOST]:PORT", "Serve the webhooks here.")] = None,
    webhook_url: Annotated[str | None, flag("URL", "Outside the cluster: register the webhooks at this URL.")] = None,
    webhook_cert_dir: Annotated[str | None, flag("DIR", "Serve its tls.crt and tls.key. Default: make some.")] = None,
    webhook_configuration: Annotated[str | None, flag("NAME", "Default: <lease>.<namespace>.ctrlfwk.com.")] = None,
    log_level: LogLevel = None,
    log_format: Annotated[str | None, flag("auto|text|json", "Default: text on a terminal, JSON elsewhere.")] = None,
) -> None:
    """Run every reconciler, webhook and conversion that the targets define or export.

    Each flag is also a variable: --log-level is CTRLFWK_LOG_LEVEL.
    """
    if os.getpid() == 1:
        # A container's first process gets no signal that it does not handle, and the Manager's handler comes only
        # after the imports. A pod deleted meanwhile would start work, and be killed at the end of its grace period.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    gc.set_threshold(_YOUNG_OBJECTS)
    from ctrlfwk._cli.targets import load_parts
    from ctrlfwk._manager.manager import Manager
    from ctrlfwk._manager.settings import Settings

    parts = load_parts(targets)
    given = {
        name: value for name, value in invocation.params.items() if name != "targets" and value not in (None, (), [])
    }
    Manager(*parts, settings=Settings(**given)).run()
