"""Removes objects after their operator has stopped, when nobody else would take its finalizers off."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

from ctrlfwk._client.api import MERGE, Api
from ctrlfwk._client.errors import ApiError, NoSuchPath
from ctrlfwk._model.wire import Json
from ctrlfwk.testing._clusters.address import Address

_T = TypeVar("_T")
_AT_ONCE = 32
_COLLECTORS = ("orphan", "foregroundDeletion", "customresourcecleanup.apiextensions.k8s.io")


def is_built_in(finalizer: str) -> bool:
    """Whether the control plane itself will remove it."""
    return finalizer in _COLLECTORS or finalizer.partition("/")[0].endswith("kubernetes.io")


@contextlib.contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


async def read(api: Api, address: Address) -> Json | None:
    with ignoring(404):
        return await api.request("GET", address.path)
    return None


async def a_few_at_once(requests: Iterable[Awaitable[_T]]) -> list[_T]:
    """Each request in flight takes a connection, and a process may have only so many files open."""
    pending, results = iter(requests), []
    while batch := list(islice(pending, _AT_ONCE)):
        results += await asyncio.gather(*batch)
    return results


async def sweep(api: Api, objects: Mapping[str, Address]) -> None:
    """Delete objects by UID, so that another's of the same name is safe. What holds others goes last."""
    for is_last in (False, True):
        chosen = ((uid, address) for uid, address in objects.items() if is_container(address) == is_last)
        await a_few_at_once(_remove(api, uid, address) for uid, address in chosen)


def is_container(address: Address) -> bool:
    return address.resource in ("namespaces", "customresourcedefinitions")


async def _remove(api: Api, uid: str, address: Address) -> None:
    # There is no such path once the test has deleted the object's CRD.
    with ignoring(404, 409), contextlib.suppress(NoSuchPath):
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        finalizers = (await api.request("DELETE", address.path, body=options)).get("metadata", {}).get("finalizers")
        if finalizers and not all(map(is_built_in, finalizers)):
            patch = {"metadata": {"uid": uid, "finalizers": list(filter(is_built_in, finalizers))}}
            with contextlib.suppress(ApiError):
                await api.request("PATCH", address.path, body=patch, content_type=MERGE)
