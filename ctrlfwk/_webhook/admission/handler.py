"""Answers the API server's requests for one method of one webhook."""

import asyncio
import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from ctrlfwk._client.errors import ApiError
from ctrlfwk._engine.context.client import Client
from ctrlfwk._model.errors import describe_invalid
from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.objects.tolerant_reader import read_unchecked
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.cache.cache import Cache
from ctrlfwk._runtime.logs.log import LogScope, author_log, describe_error, log, log_scope
from ctrlfwk._runtime.session import Session
from ctrlfwk._runtime.threads import call
from ctrlfwk._webhook.admission.edits import track_edits
from ctrlfwk._webhook.admission.indirect import CARRIERS, carrier_for, read_indirect
from ctrlfwk._webhook.admission.request import AdmissionRequest, Deny
from ctrlfwk._webhook.admission.webhook import Declaration, overrides
from ctrlfwk._webhook.record import with_record_of
from ctrlfwk._webhook.review import admission_review, patch_response, read_admission, refusal
from ctrlfwk.kinds import UserInfo

# The rest of the API server's patience is left for our answer to reach it.
_SHARE_OF_TIMEOUT = 0.9


class Doors(NamedTuple):
    """The ways in which `request.client` reaches the cluster. None of them watches anything."""

    read_only: Cache
    dry_run: Cache
    live: Cache


class _UncheckedClient(Client):
    """A webhook that compares an object with the others must not fail for one of them, least of all for its mending."""

    async def list(self, kind: Any, **options: Any) -> Any:
        try:
            return await super().list(kind, **options)
        except ValidationError:
            return [read_unchecked(kind, each.to_wire()) for each in await super().list(gvk_of(kind), **options)]


class _Misfit(Exception):
    """The model refuses the new object."""


class AdmissionHandler:
    def __init__(self, declaration: Declaration, method: str, doors: Doors) -> None:
        self._declaration = declaration
        self._webhook = declaration.webhook
        self._is_mutating = method == "mutate"
        self._method: Callable[[Any], object] = getattr(self._webhook, method)
        self._has_method = overrides(self._webhook, method)
        self._title = f"{type(self._webhook).__name__}.{method}"
        self._doors = doors
        self._kinds = [declaration.gvk, *([CARRIERS[declaration.indirect]] if declaration.indirect else [])]

    async def answer(self, body: bytes) -> Json:
        review = read_admission(body, self._kinds)
        new, old = review.get("object"), review.get("oldObject")
        metadata = (new or old or {}).get("metadata", {})
        key = ObjectKey(metadata.get("name") or metadata.get("generateName", ""), review.get("namespace", ""))
        scope, warnings = LogScope(webhook=self._declaration.name, object=str(key)), list[str]()
        scope.redactor.learn(new)
        scope.redactor.learn(old)
        token = log_scope.set(scope)
        patience = asyncio.timeout(self._webhook.timeout * _SHARE_OF_TIMEOUT)
        try:
            async with patience:
                decide = self._decide if review["kind"] == self._declaration.gvk else self._decide_indirect
                edited = await decide(review, warnings)
                response = patch_response(new or {}, edited or new or {})
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            response = self._explain(error, review["uid"], warnings, is_late=patience.expired())
        finally:
            log_scope.reset(token)
        if status := response.get("status"):
            status["message"] = scope.redactor.clean(status["message"])
        if warnings:  # The API server drops one that has a line break.
            response["warnings"] = [" ".join(scope.redactor.clean(str(text)).split()) for text in warnings]
        return admission_review(review, response)

    async def _decide_indirect(self, review: Json, warnings: list[str]) -> Json | None:
        declaration, discovery = self._declaration, self._doors.read_only.discovery
        try:
            direct, path = await read_indirect(review, declaration.model, declaration.gvk, discovery)
        except ApiError as error:
            if not declaration.selector:
                raise
            log.warning("Cannot tell whether the selector matches, so the {} passes: {}", declaration.indirect, error)
            return None
        edited = await self._decide(direct, warnings) if direct else None
        return carrier_for(review["object"], edited, path) if edited else None

    async def _decide(self, review: Json, warnings: list[str]) -> Json | None:
        """The object as `mutate` left it, if that was called. A refusal is raised."""
        new, old = review.get("object"), review.get("oldObject")
        for wire in filter(None, (new, old)):
            wire["metadata"].pop("managedFields", None)
        selector, model = self._declaration.selector, self._declaration.model
        if selector and not any(selector.matches(each) for each in (new, old) if each):
            return None
        old_object = read_unchecked(model, old) if old else None
        # Another project's kind may have outgrown our model. That is refused only where the model is all the rule.
        read = model.from_wire if self._has_method else partial(model.model_validate, by_name=False)
        try:
            # Free-form parts of a model share their dicts with what it was read from, which the patch is made against.
            subject = read(copy.deepcopy(new) if self._is_mutating else new) if new else old_object
        except ValidationError as error:
            raise _Misfit(describe_invalid(error)) from None
        assert subject, "a review with neither object was refused as it was read"
        dry_run = bool(review.get("dryRun"))
        door = (self._doors.dry_run if dry_run else self._doors.live) if self._webhook.writes else self._doors.read_only
        manager = f"ctrlfwk-{self._declaration.name}.client"
        request = AdmissionRequest(
            object=subject,
            old_object=old_object,
            operation=review["operation"],
            subresource=review.get("subResource", ""),
            user=review.get("userInfo") or UserInfo(),
            dry_run=dry_run,
            client=_UncheckedClient(Session(door), review.get("namespace", ""), manager),
            _warnings=warnings,
        )
        if not (self._is_mutating and new):
            if self._has_method and await call(self._method, request) is False:
                raise TypeError("validate returned False. To refuse, raise Deny.")
            return None
        edited_wire = track_edits(subject, new)
        if await call(self._method, request) is not None:
            raise TypeError("mutate returned a value, which would be lost. Edit request.object in place.")
        return with_record_of(new, edited_wire(request.object))

    def _explain(self, error: BaseException, uid: str, warnings: list[str], *, is_late: bool) -> Json:
        """The user learns only that it failed. An exception's text could hold anything."""
        if isinstance(error, BaseExceptionGroup) and (denials := error.subgroup(Deny)):
            return self._explain(denials.exceptions[0], uid, warnings, is_late=is_late)
        if isinstance(error, _Misfit):
            return refusal(422, str(error))
        if isinstance(error, Deny):
            return refusal(403, str(error) or f"{self._title} refused it.")
        what = f"{self._title} took too long, and was cut off" if is_late else f"{self._title} failed"
        author_log.bind(request=uid).opt(exception=error).error("{}: {}", what, describe_error(error))
        message = f"{what}. The operator's log has more, under the request {uid}."
        if self._webhook.failure_policy == "Ignore":
            warnings.append(message)
            return {"allowed": True}
        return refusal(500, message)
