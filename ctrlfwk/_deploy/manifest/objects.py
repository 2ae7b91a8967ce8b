"""The objects that install, upgrade or downgrade an operator. The file, the chart and the kustomization hold these."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from ctrlfwk._deploy.manifest.rbac import lease_rules, operator_rights, to_rules
from ctrlfwk._deploy.manifest.webhooks import build_webhook_objects, manifest_rights, migration_rights
from ctrlfwk._deploy.manifest.workload import Workload, annotated, build_deployment, build_monitoring
from ctrlfwk._engine.rights import CLUSTER, HOME, SERVED, Right
from ctrlfwk._features.bundles.rights import RBAC_GROUP
from ctrlfwk._manager.parts import promoted_kinds
from ctrlfwk._model.wire import Json
from ctrlfwk._reconciler.members import check_together, default_lease_name
from ctrlfwk._reconciler.reconciler import Reconciler
from ctrlfwk._webhook.hooks import Hooks

CLEANUP_LABEL = "ctrlfwk.com/cleanup-rights"
# A GitOps tool would otherwise prune an earlier version's cleanup role, or report it as drift.
_NOT_PRUNED = {
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "argocd.argoproj.io/sync-options": "Prune=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
# For a CRD or a Namespace, whose deletion would take all that it holds.
_NEVER_DELETED = _NOT_PRUNED | {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}


def build_manifest(
    workload: Workload,
    reconcilers: Sequence[Reconciler[Any, Any]],
    crds: Sequence[Json],
    *,
    with_namespace: bool,
    hooks: Hooks | None = None,
) -> list[Json]:
    """In the order of application: the new pods find their CRDs and rights in place."""
    check_together(reconcilers)
    namespace, scoped = workload.namespace, bool(workload.watch_namespaces)
    # Roles lie outside the operator's namespace, where two installations of one operator must not share them.
    prefix = f"ctrlfwk:{namespace}:{workload.name}"
    own = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}]
    is_own = with_namespace and namespace != "default" and not namespace.startswith("kube-")
    objects = [annotated(each, _NEVER_DELETED) for each in (*(own if is_own else ()), *crds)]
    objects.append(workload.make("v1", "ServiceAccount"))

    def grant(name: str, rights: Iterable[Right]) -> None:
        for where, rules in _by_namespace(rights, workload):
            objects.extend(_grant(workload, name, where, rules))

    rights = operator_rights(reconcilers, scoped=scoped)
    grant(prefix, rights)
    objects += _grant(workload, f"{prefix}:leases", namespace, lease_rules(reconcilers, workload.shards, workload.name))
    for where, rules in _by_namespace((right for right in rights if right.undoes), workload):
        # Named by content, so that another version's manifest adds its own and leaves this one in place.
        digest = hashlib.sha256(orjson.dumps(rules)).hexdigest()[:10]
        objects += _grant(workload, f"{prefix}:cleanup-{digest}", where, rules, is_cleanup=True)
    if not scoped:
        grant(f"{prefix}:migration", migration_rights(promoted_kinds(reconcilers, hooks), scoped=False))
    served = list(map(default_lease_name, reconcilers))
    if hooks:
        grant(f"{prefix}:webhooks", manifest_rights(workload, hooks))
        objects += build_webhook_objects(workload, hooks, served)
    objects.append(build_deployment(workload, served + (hooks.classes if hooks else [])))
    return objects + (build_monitoring(workload) if workload.monitoring else [])


def _by_namespace(rights: Iterable[Right], workload: Workload) -> Iterator[tuple[str, list[Json]]]:
    placed: defaultdict[str, set[Right]] = defaultdict(set)
    for right in rights:
        places = {SERVED: workload.watch_namespaces or [CLUSTER], HOME: [workload.namespace]}
        for where in places.get(right.namespace, [right.namespace]):
            placed[where].add(right._replace(namespace=SERVED))
    everywhere = placed[CLUSTER]
    for where in sorted(placed):
        if rules := to_rules(placed[where] - everywhere if where else everywhere):
            yield where, rules


def _grant(workload: Workload, name: str, namespace: str, rules: list[Json], *, is_cleanup: bool = False) -> list[Json]:
    kind, version = "Role" if namespace else "ClusterRole", f"{RBAC_GROUP}/v1"
    labels = workload.labels | ({CLEANUP_LABEL: "true"} if is_cleanup else {})
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": labels}
    if is_cleanup:
        metadata["annotations"] = _NOT_PRUNED
    role = {"apiVersion": version, "kind": kind, "metadata": metadata}
    binding = {
        "kind": f"{kind}Binding",
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": workload.name, "namespace": workload.namespace}],
    }
    return [role | {"rules": rules}, role | binding]
