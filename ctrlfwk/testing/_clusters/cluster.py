"""The cluster of one test run, and the event loop from which tests and their operators reach it."""

import asyncio
import sys
import tempfile
import threading
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from loguru import logger

from ctrlfwk._client.api import JSON, MERGE, connect
from ctrlfwk._client.auth.kubeconfig import find_profile
from ctrlfwk._client.auth.login import Login
from ctrlfwk._deploy.crd.installation import apply_crds, install_crds
from ctrlfwk._model.identity import CRD
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.schema.json_schema import FREE_FORM
from ctrlfwk._model.schema.plural import plural_of
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.event_loop import run_until_done
from ctrlfwk.testing._clusters.accounts import Accounts
from ctrlfwk.testing._clusters.address import Address
from ctrlfwk.testing._clusters.embedded.embedded import EmbeddedCluster
from ctrlfwk.testing._clusters.sweep import read, sweep

_T = TypeVar("_T")
_ANY_FIELDS = {"type": "object", FREE_FORM: True}
_SERVED = {"served": True, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": _ANY_FIELDS}}
# The server wants this on a CRD in one of Kubernetes' own groups, and ignores it on others.
_ANNOTATIONS = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}


class Cluster:
    def __init__(
        self, kubeconfig: Path | None, context: str | None = None, *, embedded: EmbeddedCluster | None = None
    ) -> None:
        self.kubeconfig = kubeconfig
        self.context = context
        self.embedded = embedded
        self.has_nodes = False
        # Where we cannot restart the garbage collector, it takes up to 30 s to notice a new kind.
        self.timeout = 20.0 if embedded else 60.0
        self.is_quiet = False
        """While it is set, no line is logged to stderr."""
        self._installed: dict[str, Json] = {}
        self._loop = asyncio.new_event_loop()
        self._closed = self._loop.create_future()
        self._thread = threading.Thread(
            target=run_until_done, args=(self._loop, self._closed, lambda: None), name="ctrlfwk-operator", daemon=True
        )
        self._stack = AsyncExitStack()

    def __enter__(self) -> Self:
        # loguru's own sink keeps the stderr of the moment it was imported. In a subfolder's conftest.py that is the
        # terminal, where an operator's lines would then show between a test and its teardown.
        with suppress(ValueError):  # The tests have chosen their own sinks.
            logger.remove(0)
            logger.add(sys.stderr, diagnose=False, filter=lambda _: not self.is_quiet)
        self._thread.start()
        try:
            self.call(self._connect())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.call(self._stack.aclose())
        finally:
            self._loop.call_soon_threadsafe(self._closed.set_result, None)
            self._thread.join()
            self._loop.close()

    def call(self, work: Coroutine[Any, Any, _T]) -> _T:
        if threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("The `kube` helpers block, and this is the operator's own loop. Use a plain `def` step.")
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        return self.call(self.api.request(method, path, body=body, content_type=MERGE if method == "PATCH" else JSON))

    def install(self, crds: Iterable[Json]) -> None:
        """CRDs that were made from models. They replace only those that ctrlfwk made."""
        if new := [crd for crd in crds if not self._has(crd)]:
            warnings = self.call(install_crds(self.cache, new))
            for warning in warnings.values():
                logger.warning("{}", warning)
            self._remember([crd for crd in new if crd["metadata"]["name"] not in warnings])
        # An operator with no CRD needs the garbage collector too. Started sooner, it would often be started twice.
        if self.embedded and not self.embedded.has_controller_manager:
            self.embedded.start_controller_manager()

    def install_given(self, crd: Json) -> None:
        """A CRD that ctrlfwk did not make."""
        if not self._has(crd):
            self.call(apply_crds(self.cache, [crd], "ctrlfwk-test"))
            self._remember([crd])

    def install_stand_ins(self, models: Iterable[type[CustomResource[Any]]]) -> None:
        """For each `external=True` kind that the cluster lacks. It takes any fields, since a model may know few."""
        external = [each for model in models if (each := getattr(model, "__definition__", None)) and each.external]
        for (group, kind), definition in {(each.group, each.kind): each for each in external}.items():
            names = {"kind": kind, "plural": definition.plural or plural_of(kind)}
            known = list(dict.fromkeys(each.version for each in external if (each.group, each.kind) == (group, kind)))
            versions = [_SERVED | {"name": name, "storage": name == known[0]} for name in known]
            metadata = {"name": f"{names['plural']}.{group}", "annotations": _ANNOTATIONS}
            spec = {"group": group, "scope": definition.scope, "names": names, "versions": versions}
            crd = {"apiVersion": CRD.api_version, "kind": CRD.kind, "metadata": metadata, "spec": spec}
            if not self._exists(crd):
                self.install_given(crd)

    def _remember(self, crds: list[Json]) -> None:
        self._installed |= {crd["metadata"]["name"]: crd for crd in crds}
        if crds and self.embedded:  # Its garbage collector would take 30 s to notice the new kinds.
            self.embedded.start_controller_manager()

    def _has(self, crd: Json) -> bool:
        """The server is asked too, since a test may have deleted it."""
        return self._installed.get(crd["metadata"]["name"]) == crd and self._exists(crd)

    def _exists(self, crd: Json) -> bool:
        address = Address(f"/apis/{CRD.api_version}", "customresourcedefinitions", "", crd["metadata"]["name"])
        return self.call(read(self.api, address)) is not None

    async def _connect(self) -> None:
        server = find_profile(self.kubeconfig, self.context).cluster
        login = Login(self.kubeconfig, self.context)
        self._stack.push_async_callback(login.close)
        self.api = await self._stack.enter_async_context(connect(login))
        self.cache = Cache(self.api)
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="ctrlfwk-accounts-"))
        self.accounts = Accounts(self.api, server, Path(folder))
        self.minor_version = int((await self.api.request("GET", "/version"))["minor"].rstrip("+"))
        if not self.embedded:
            self.has_nodes = bool((await self.api.request("GET", "/api/v1/nodes", params={"limit": "1"}))["items"])
            self._stack.push_async_callback(sweep, self.api, self.accounts.made)
