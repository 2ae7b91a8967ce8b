"""One test's part of the cluster: its namespaces, what it wrote, and the operators that it runs."""

import contextlib
import secrets
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

from loguru import logger

from ctrlfwk._client.endpoint import group_path
from ctrlfwk._client.http.transport import Transport
from ctrlfwk._deploy.crd.definition import build_crds
from ctrlfwk._deploy.crd.shipping import is_custom_kind
from ctrlfwk._deploy.manifest.rbac import lease_rules, operator_rules, to_rules
from ctrlfwk._deploy.manifest.webhooks import authority_rights, hook_rights, migration_rights, trust_rights
from ctrlfwk._engine.context.client import Client
from ctrlfwk._manager.election.leadership import Leadership
from ctrlfwk._manager.manager import Manager
from ctrlfwk._manager.parts import Part, local_conversions
from ctrlfwk._manager.process.log_sink import to_text
from ctrlfwk._manager.settings import configuration_name, without_environment
from ctrlfwk._model.identity import version_rank
from ctrlfwk._model.objects.custom_resource import CustomResource, is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.objects.metadata import ObjectMeta
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._model.wire import Json, key_of
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk._runtime.session import Session
from ctrlfwk._webhook.local import local_url, unregister
from ctrlfwk.kinds import Namespace
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._clusters.sweep import ignoring, is_container, sweep
from ctrlfwk.testing._harness.deadline import Deadline
from ctrlfwk.testing._harness.diagnosis import diagnose
from ctrlfwk.testing._harness.operator import Operator
from ctrlfwk.testing._harness.traffic import WriteLog
from ctrlfwk.testing._harness.webhooks import wait_until_called

__tracebackhide__ = True
TESTER = "ctrlfwk-test"
"""The field manager of what a test writes."""
_ObjectT = TypeVar("_ObjectT", bound=KubeObject)
_T = TypeVar("_T")
_Wrap = Callable[[Transport], Transport]


class Sandbox:
    """The part of `Kube` that each trial of the safety check needs too."""

    namespace: str
    """Where objects go that name none."""
    log: list[str]
    """The lines that were logged during this test."""

    def __init__(self, cluster: Cluster, *, rbac: bool = False, _redactor: Redactor | None = None) -> None:
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.log = []
        self._cluster = cluster
        self._rbac = rbac
        session = Session(cluster.cache)
        # Not the process's own: the operator must not mask what only the test has seen.
        self._redactor = session.redactor = _redactor or Redactor()
        self._client = Client(session, self.namespace, TESTER)
        self._write_log = WriteLog()
        self._clock = Clock()
        self._operators: list[Operator] = []
        self._namespaces: list[str] = []
        self._models: set[type[CustomResource[Any]]] = set()
        self._conversions: dict[tuple[str, str], Json] = {}
        self._configurations: set[str] = set()

    def __enter__(self) -> Self:
        self._make_namespace(self.namespace)
        self._sink = logger.add(lambda message: self.log.append(to_text(message.record)), format=lambda _: "")
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(logger.remove, self._sink)
            stack.callback(self._clean_up)
            for operator in self._operators:
                stack.callback(operator.stop)

    def install(self, *models: type[KubeObject]) -> None:
        """Install these kinds' CRDs. `run` does it for the kinds that it reconciles.

        A CRD that ctrlfwk did not make is never replaced. An `external=True` kind that the cluster lacks gets a
        stand-in, which takes any fields.
        """
        custom = list(filter(is_custom_kind, models))
        # Alone, one version of a converted kind would replace the CRD that serves them all.
        converted = [model for model in self._models if (gvk_of(model).group, gvk_of(model).kind) in self._conversions]
        own = [model for model in (*custom, *converted) if not is_foreign(model)]
        self._cluster.install(build_crds(own, self._conversions))
        self._models.update(custom)  # Only now: the cleanup would ask the server for a kind that was refused.
        self._cluster.install_stand_ins(custom)

    def wait_until(self, check: Callable[[], _T | None], what: str = "", *, timeout: float | None = None) -> _T:
        """Call `check` until it gives something true, and give that."""
        return self._wait(check, what or "the check to pass", None, timeout)

    def _run(
        self,
        parts: Sequence[Part],
        settings: dict[str, Any],
        wrap: _Wrap = lambda inner: inner,
        *,
        rbac: bool | None = None,
        leadership: Leadership | None = None,
        new_session: Callable[..., Session] = Session,
    ) -> Operator:
        def on_our_clock(*arguments: object) -> Session:
            session = new_session(*arguments)
            session.clock = self._clock
            return session

        cluster = self._cluster
        defaults: dict[str, Any] = {
            "kubeconfig": cluster.kubeconfig,
            "context": None if "kubeconfig" in settings else cluster.context,
            "namespace": self._served_namespaces(parts),
            "leader_election_namespace": self.namespace,
            "graceful_shutdown_timeout": 2,
            "reconcile_timeout": "24h",  # A reconcile may sit at a breakpoint.
        }
        chosen = without_environment(**defaults | settings)
        manager = Manager(*parts, settings=chosen, leadership=leadership)
        manager._new_session = on_our_clock
        reconcilers, hooks = manager._reconcilers, manager._hooks
        home, everywhere, at_home = chosen.leader_election_namespace or "default", [], []
        if hooks:  # The operator registers them itself, as with `--webhook-url`.
            if not (chosen.webhook_url or chosen.webhook_bind_address):
                chosen = chosen.model_copy(update={"webhook_url": cluster.call(local_url(cluster.api))})
            models = [model for model in hooks.models if issubclass(model, CustomResource)]
            self._conversions |= local_conversions(hooks, models)
            self.install(*models)
            name = manager._name(chosen)
            self._configurations.add(configuration := chosen.webhook_configuration or configuration_name(name, home))
            rights = [*hook_rights(hooks, scoped=False), *trust_rights(hooks, configuration, registers=True)]
            everywhere, at_home = to_rules(rights), to_rules(authority_rights(name, ""))
        self.install(*(model for model in dict.fromkeys(map(kind_of, reconcilers)) if model not in self._models))
        rbac = (self._rbac if rbac is None else rbac) and "kubeconfig" not in settings
        if rbac:
            leases = lease_rules(reconcilers, chosen.shards if chosen.leader_elect or chosen.shards > 1 else 0)
            everywhere += to_rules(migration_rights(manager._promoted, scoped=False))
            rules = operator_rules(reconcilers) + everywhere
            kubeconfig = cluster.call(cluster.accounts.kubeconfig(rules, leases + at_home, home))
            chosen = chosen.model_copy(update={"kubeconfig": kubeconfig, "context": None})
        manager._settings = chosen
        operator = self._start(manager, wrap, rbac=rbac)
        if chosen.webhook_url and (webhooks := manager._webhooks):
            self.wait_until(lambda: not webhooks.faults, "the webhooks to be registered")
            cluster.call(wait_until_called(cluster.api, self.namespace))
        return operator

    def _served_namespaces(self, parts: Sequence[Part]) -> list[str]:
        """The children of a foreign object are found only where the operator watches, so it gets all that were made."""
        if not any(isinstance(each, Reconciler) and is_foreign(kind_of(each)) for each in parts):
            return self._namespaces
        made = (each.name for each in self._write_log.made_by_test.values() if each.resource == "namespaces")
        return list(dict.fromkeys([*self._namespaces, *made]))

    def _start(self, manager: Manager, wrap: _Wrap = lambda inner: inner, *, rbac: bool = False) -> Operator:
        # The log sits next to the wire, so that it sees the replies that a test keeps from the operator.
        manager._wrap_transport = lambda inner: wrap(self._write_log.wrap(inner))
        self._operators.append(Operator(self._cluster, manager, self._clock, self.wait_until, rbac=rbac))
        return self._operators[-1]

    def _wait(self, check: Callable[[], _T | None], what: str, obj: KubeObject | None, timeout: float | None) -> _T:
        deadline = Deadline(self._cluster.timeout if timeout is None else timeout)
        while True:
            result = check()
            self._raise_failure()
            if result:
                return result
            if not deadline.pause():
                raise AssertionError(f"Waited {deadline.seconds:g} s for {what}.\n{self._diagnose(obj, self.log)}")

    def _diagnose(self, obj: KubeObject | None, log: Sequence[str]) -> str:
        return self._redactor.clean(self._cluster.call(diagnose(self._client, self._namespaces, obj, log)))

    def _clean_up(self) -> None:
        """The operators must have stopped."""
        for name in list(self._configurations):
            self._remove_webhooks(name)
        self._cluster.call(self._sweep())

    def _remove_webhooks(self, configuration: str) -> None:
        """With their operator gone, they would refuse the cleanup, and the next test's writes."""
        self._configurations.remove(configuration)
        self._cluster.call(unregister(self._cluster.api, configuration))
        self._cluster.call(wait_until_called(self._cluster.api, self.namespace))

    async def _sweep(self) -> None:
        left = self._write_log.made
        if self._cluster.embedded:  # It is thrown away, and emptying a namespace costs more than most tests do.
            left = {uid: at for uid, at in left.items() if not (at.namespace in self._namespaces or is_container(at))}
        # Each kind in its storage version, the one that needs no conversion webhook.
        gvks = sorted(map(gvk_of, self._models), key=lambda gvk: version_rank(gvk.version), reverse=True)
        for gvk in {(gvk.group, gvk.kind): gvk for gvk in gvks}.values():
            with ignoring(404):  # The test has removed the CRD.
                endpoint, root = await self._cluster.cache.discovery.find(gvk), group_path(gvk.group, gvk.version)
                ours = {(group_path(gvk.group, each.version), endpoint.plural) for each in gvks}
                left |= {uid: at._replace(root=root) for uid, at in left.items() if at[:2] in ours}
                # Whoever made them: a later operator must not meet them, nor their finalizers hold a namespace up.
                for namespace in self._namespaces if endpoint.namespaced else ():
                    items = await endpoint.items(namespace, {}, whole=False)
                    left |= {item["metadata"]["uid"]: Address.of(endpoint, key_of(item)) for item in items}
        await sweep(self._cluster.api, left)

    def _raise_failure(self) -> None:
        for operator in self._operators:
            operator._raise_failure()

    async def _apply(self, obj: _ObjectT) -> _ObjectT:
        endpoint, key = await self._client._locate(obj)
        is_new = key.namespace not in self._namespaces and await endpoint.get(key) is None
        applied = await self._client.apply(obj)
        address = Address.of(endpoint, key)
        self._write_log.written[address] = None
        if applied.metadata.uid and (is_new or key.namespace in self._namespaces):
            self._write_log.made_by_test[applied.metadata.uid] = address
        # Only a status that is the test's own work: not one read from the server, nor the leftovers in a manifest.
        is_copied = obj.metadata.uid or isinstance(obj, Unstructured) or endpoint.gvk.kind == "CustomResourceDefinition"
        if is_foreign(type(obj)) and not is_copied and (status := obj.to_wire().get("status")):
            return await self._client.patch(applied, {"status": status}, status=True)
        return applied

    def _make_namespace(self, name: str) -> str:
        self._cluster.call(self._apply(Namespace(metadata=ObjectMeta(name=name))))
        self._namespaces.append(name)
        return name
