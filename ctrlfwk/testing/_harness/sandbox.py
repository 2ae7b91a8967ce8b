"""One test's part of the cluster: its namespaces, what it wrote, and the operators that it runs."""

import contextlib
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from loguru import logger
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from ctrlfwk._client.http.transport import Transport
from ctrlfwk._deploy.crd.definition import build_crds
from ctrlfwk._deploy.crd.shipping import is_custom_kind
from ctrlfwk._deploy.manifest.rbac import lease_rules, operator_rules
from ctrlfwk._engine.context.client import Client
from ctrlfwk._manager.election.leadership import Leadership
from ctrlfwk._manager.manager import Manager
from ctrlfwk._manager.parts import Part, local_conversions
from ctrlfwk._manager.process.log_sink import to_text
from ctrlfwk._manager.settings import Settings, configuration_name
from ctrlfwk._model.model import Json
from ctrlfwk._model.objects.custom_resource import CustomResource, is_foreign
from ctrlfwk._model.objects.kube_object import KubeObject, gvk_of
from ctrlfwk._model.objects.metadata import ObjectMeta
from ctrlfwk._model.objects.unstructured import Unstructured
from ctrlfwk._reconciler.reconciler import Reconciler, kind_of
from ctrlfwk._runtime.clock import Clock
from ctrlfwk._runtime.logs.redaction import Redactor
from ctrlfwk._runtime.session import Session
from ctrlfwk.kinds import Namespace
from ctrlfwk.testing._clusters.cluster import Cluster
from ctrlfwk.testing._clusters.stand_in import stand_in_crds
from ctrlfwk.testing._harness.cleanup import clean_up
from ctrlfwk.testing._harness.deadline import Deadline
from ctrlfwk.testing._harness.diagnosis import diagnose
from ctrlfwk.testing._harness.operator import Operator
from ctrlfwk.testing._harness.session import Onlooker, SandboxSession
from ctrlfwk.testing._traffic.address import Address
from ctrlfwk.testing._traffic.write_log import WriteLog

TESTER = "ctrlfwk-test"
"""The field manager of what a test writes."""
_ObjectT = TypeVar("_ObjectT", bound=KubeObject)
_T = TypeVar("_T")


class _KeywordSettings(Settings):
    """Settings that the shell which runs pytest cannot change."""

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


class Sandbox:
    """The part of `Kube` that each trial of the safety check needs too."""

    namespace: str
    """Where objects go that name none."""
    log: list[str]
    """The lines that were logged during this test."""

    def __init__(self, cluster: Cluster, *, rbac: bool = False) -> None:
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.log = []
        self._cluster = cluster
        self._rbac = rbac
        session = Session(cluster.cache)
        self._redactor = session.redactor = Redactor()  # The operator must not mask what only the test has seen.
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
        __tracebackhide__ = True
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
        self._models.update(custom)
        # Alone, one version of a converted kind would replace the CRD that serves them all.
        converted = [model for model in self._models if (gvk_of(model).group, gvk_of(model).kind) in self._conversions]
        own = [model for model in (*custom, *converted) if not is_foreign(model)]
        self._cluster.install(build_crds(own, self._conversions))
        for crd in stand_in_crds(custom):
            self._cluster.install_given(crd, replace=False)

    def wait_until(self, check: Callable[[], _T | None], what: str = "", *, timeout: float | None = None) -> _T:
        """Call `check` until it gives something true, and give that."""
        __tracebackhide__ = True
        return self._wait(check, what or "the check to pass", None, timeout)

    def _run(
        self,
        parts: Sequence[Part],
        settings: dict[str, Any],
        wrap: Callable[[Transport], Transport] | None = None,
        *,
        rbac: bool | None = None,
        leadership: Leadership | None = None,
        onlooker: Onlooker | None = None,
    ) -> Operator:
        cluster = self._cluster
        defaults: dict[str, Any] = {
            "kubeconfig": cluster.kubeconfig,
            "context": None if "kubeconfig" in settings else cluster.context,
            "namespace": self._served_namespaces(parts),
            "leader_election_namespace": self.namespace,
            "graceful_shutdown_timeout": 2,
            "reconcile_timeout": "24h",  # A reconcile may sit at a breakpoint.
        }
        chosen = _KeywordSettings(**defaults | settings)
        manager = Manager(*parts, settings=chosen, leadership=leadership)
        manager._new_session = partial(SandboxSession, clock=self._clock, onlooker=onlooker)
        reconcilers, hooks = manager._reconcilers, manager._hooks
        home = chosen.leader_election_namespace or "default"
        if hooks and not (chosen.webhook_url or chosen.webhook_bind_address):
            from ctrlfwk._webhook.local import local_url

            chosen = manager._settings = chosen.model_copy(update={"webhook_url": cluster.call(local_url(cluster.api))})
        everywhere, at_home = self._prepare_webhooks(manager, chosen, home) if hooks else ([], [])
        self.install(*(model for model in dict.fromkeys(map(kind_of, reconcilers)) if model not in self._models))
        rbac = (self._rbac if rbac is None else rbac) and "kubeconfig" not in settings
        if rbac:
            leases = lease_rules(reconcilers, chosen.shards if chosen.leader_elect or chosen.shards > 1 else 0)
            rules = operator_rules(reconcilers) + everywhere
            if manager._promoted:
                from ctrlfwk.testing._harness.webhooks import migration_rules

                rules += migration_rules(manager._promoted)
            kubeconfig = cluster.call(cluster.accounts.kubeconfig(rules, leases + at_home, home))
            manager._settings = chosen.model_copy(update={"kubeconfig": kubeconfig, "context": None})
        operator = self._start(manager, wrap, rbac=rbac)
        if chosen.webhook_url and (webhooks := manager._webhooks):
            from ctrlfwk.testing._harness.webhooks import wait_until_called

            self.wait_until(lambda: not webhooks.faults, "the webhooks to be registered")
            cluster.call(wait_until_called(cluster.api, self.namespace))
        return operator

    def _served_namespaces(self, parts: Sequence[Part]) -> list[str]:
        """The children of a foreign object are found only where the operator watches, so it gets all that were made."""
        if not any(isinstance(each, Reconciler) and is_foreign(kind_of(each)) for each in parts):
            return self._namespaces
        made = (each.name for each in self._write_log.made_by_test.values() if each.resource == "namespaces")
        return list(dict.fromkeys([*self._namespaces, *made]))

    def _prepare_webhooks(self, manager: Manager, settings: Settings, home: str) -> tuple[list[Json], list[Json]]:
        """Install their kinds. Gives the rules that they need everywhere, and those in the operator's namespace."""
        from ctrlfwk.testing._harness.webhooks import webhook_rules

        assert manager._hooks, "only an operator with webhooks is prepared"
        models = [model for model in manager._hooks.models if issubclass(model, CustomResource)]
        self._conversions |= local_conversions(manager._hooks, models)
        self.install(*models)
        name = manager._name(settings)
        self._configurations.add(configuration := settings.webhook_configuration or configuration_name(name, home))
        return webhook_rules(manager._hooks, name, configuration)

    def _start(
        self, manager: Manager, wrap: Callable[[Transport], Transport] | None = None, *, rbac: bool = False
    ) -> Operator:
        self._operators.append(
            Operator(self._cluster, self._write_log, self._clock, self.wait_until, manager, wrap, rbac=rbac)
        )
        return self._operators[-1]

    def _wait(self, check: Callable[[], _T | None], what: str, obj: KubeObject | None, timeout: float | None) -> _T:
        __tracebackhide__ = True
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
        self._cluster.call(clean_up(self._cluster, self._write_log, self._namespaces, self._models))

    def _remove_webhooks(self, configuration: str) -> None:
        from ctrlfwk.testing._harness.webhooks import remove_webhooks

        self._configurations.remove(configuration)
        self._cluster.call(remove_webhooks(self._cluster.api, configuration, self.namespace))

    def _raise_failure(self) -> None:
        __tracebackhide__ = True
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
        if _stands_in_for_controller(obj) and (status := obj.to_wire().get("status")):
            return await self._client.patch(applied, {"status": status}, status=True)
        return applied

    def _make_namespace(self, name: str) -> str:
        self._cluster.call(self._apply(Namespace(metadata=ObjectMeta(name=name))))
        self._namespaces.append(name)
        return name


def _stands_in_for_controller(obj: KubeObject) -> bool:
    """Whether the object's status is the test's own work: not read from the server, nor the leftovers in a manifest."""
    is_manifest = isinstance(obj, Unstructured) or gvk_of(obj).kind == "CustomResourceDefinition"
    return is_foreign(type(obj)) and not (is_manifest or obj.metadata.uid)
