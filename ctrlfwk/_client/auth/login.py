"""Keeps credentials good for as long as the operator runs, while tokens and certificates rotate under it."""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from loguru import logger

from ctrlfwk._client.auth.credentials import Credentials, Secrets, log_in, read_secrets
from ctrlfwk._client.auth.exec_plugin import Issued, run_plugin
from ctrlfwk._client.auth.kubeconfig import Profile, find_profile, read_profile
from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.wire import Json

if TYPE_CHECKING:
    from ctrlfwk._client.auth.kr8s_api import Kr8sApi

REREAD_SECONDS = 50.0
# The least time between two runs of a plugin that fails, or whose credentials are refused or born expired.
PAUSE_SECONDS = 1.0
# How long requests wait for a renewal while the old credentials may still work. A plugin that hangs must not cost
# the Lease.
PATIENCE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 15.0
_EXPIRY_MARGIN_SECONDS = 60.0


class Login:
    """One identity on one cluster. Both are fixed by the first login, whatever the kubeconfig says later."""

    def __init__(self, kubeconfig: str | Path | None = None, context: str | None = None) -> None:
        self.namespace = "default"
        self.on_secret: Callable[[Json], None] = lambda _: None
        """Is shown each Secret in a reply to the kr8s API, which no session sees."""
        self._kubeconfig = kubeconfig
        self._context = context
        self._profile: Profile | None = None
        self._current: Credentials | None = None
        self._certificates: tuple[object, ...] = ()
        self._issued: Issued | None = None
        self._reissue_at = math.inf  # By the wall clock, as the expiry is. The other times are monotonic.
        self._due = -math.inf
        self._patient_until = -math.inf
        self._refused = False
        self._next_refresh = -math.inf
        self._failure: str | None = None
        self._pause = 0.0
        self._renewal: asyncio.Task[None] | None = None
        self._kr8s: Kr8sApi | None = None

    async def credentials(self) -> Credentials:
        """The same object each time, until something has changed.

        Raises:
            UsageError: There are no credentials that may still work, and no new ones can be had.
        """
        if self._current is None or time.monotonic() >= self._due:
            renewal = self._start_renewal()
            patience = self._patient_until - time.monotonic() if self._may_work() else None
            if patience is None or patience > 0:
                await self._wait(renewal, patience)
        if self._current is None or (self._failure and not self._may_work()):
            raise UsageError(self._failure or "The login was closed while it was under way.")
        return self._current

    async def refresh(self, refused: Credentials) -> None:
        """The server has answered 401 to these. If no others can be had, the next `credentials()` says why."""
        if refused is self._current and self._renewal and not self._renewal.done() and not self._refused:
            await self._wait(self._renewal, None)  # It may bring new ones, but does not know that it has to.
        if refused is self._current:
            self._refused = True
            if self._failure is None or time.monotonic() >= self._due:
                await self._wait(self._start_renewal(), None)

    async def kr8s_api(self) -> "Kr8sApi":
        """A kr8s API that follows this login through every rotation."""
        from ctrlfwk._client.auth.kr8s_api import Kr8sApi

        credentials = await self.credentials()
        if self._kr8s is None:
            api = Kr8sApi(self, credentials, self.namespace)
            await api.auth
            self._kr8s = self._kr8s or api
        return self._kr8s

    async def close(self) -> None:
        """End a plugin that is running, and the kr8s API's connections."""
        if self._renewal and self._renewal.cancel():
            await asyncio.wait([self._renewal])
        if self._kr8s:
            api, self._kr8s = self._kr8s, None
            await api.close()

    def _may_work(self) -> bool:
        expires = self._issued and self._issued.expires
        return self._current is not None and not self._refused and not (expires and expires.timestamp() <= time.time())

    def _start_renewal(self) -> asyncio.Task[None]:
        # A task of its own, so that it outlives a caller that is cancelled, and carries none of that one's context.
        if self._renewal is None or self._renewal.done():
            self._patient_until = time.monotonic() + PATIENCE_SECONDS
            self._renewal = asyncio.create_task(self._renew(), name="login", context=contextvars.Context())
        return self._renewal

    @staticmethod
    async def _wait(renewal: asyncio.Task[None], timeout: float | None) -> None:
        await asyncio.wait([renewal], timeout=timeout)
        if renewal.done() and not renewal.cancelled():
            renewal.result()

    async def _renew(self) -> None:
        if self._refused:
            await asyncio.sleep(self._next_refresh - time.monotonic())
        try:
            profile = await asyncio.to_thread(self._find_profile)
            try:
                await self._log_in(profile)
            except UsageError as error:
                raise UsageError(f"{profile.origin}: {error}") from None
        except UsageError as error:
            if self._current is not None and str(error) != self._failure:
                logger.warning("Cannot renew the credentials, and will keep trying. {}", error)
            self._failure = str(error)
            wait = self._pause = min(max(2 * self._pause, PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        else:
            if self._refused:
                self._next_refresh = time.monotonic() + PAUSE_SECONDS
            self._failure, self._refused, self._pause = None, False, 0.0
            wait = min(REREAD_SECONDS, max(self._reissue_at - time.time(), PAUSE_SECONDS))
        self._due = time.monotonic() + wait

    def _find_profile(self) -> Profile:
        known = self._profile
        if known is None:
            return find_profile(self._kubeconfig, self._context)
        # A kubeconfig that is mounted from a Secret rotates as a whole.
        if known.files:
            with suppress(UsageError):
                fresh = read_profile(tuple(filter(Path.is_file, known.files)), known.context)
                if (fresh.cluster.server, fresh.user_name) == (known.cluster.server, known.user_name):
                    return fresh
        return known

    async def _log_in(self, profile: Profile) -> None:
        secrets = await asyncio.to_thread(read_secrets, profile)
        issued = await self._issue(profile, secrets)
        if issued:
            secrets = replace(secrets, token=issued.token, certificate=issued.certificate, key=issued.key)
        certificates = (secrets.authority, secrets.certificate, secrets.key, profile.cluster.insecure_skip_tls_verify)
        kept = self._current.ssl if self._current and certificates == self._certificates else None
        credentials = await log_in(profile, secrets, kept)
        if credentials != self._current:
            self._current = credentials
        if issued is not self._issued:
            self._issued, self._reissue_at = issued, _reissue_time(issued)
        if self._profile is None:
            self.namespace = profile.namespace
        self._profile, self._certificates = profile, certificates

    async def _issue(self, profile: Profile, secrets: Secrets) -> Issued | None:
        # As in client-go, a token or certificate in the kubeconfig outranks its plugin.
        if profile.user.exec is None or secrets.token or secrets.certificate:
            return None
        if self._issued and not self._refused and time.time() < self._reissue_at:
            return self._issued
        return await run_plugin(profile.user.exec, profile.cluster, secrets.authority)


def _reissue_time(issued: Issued | None) -> float:
    """Halving the time left keeps the runs few when a plugin hands out the same credential until its very end."""
    if issued is None or issued.expires is None:
        return math.inf
    expires = issued.expires.timestamp()
    return expires - min(_EXPIRY_MARGIN_SECONDS, (expires - time.time()) / 2)
