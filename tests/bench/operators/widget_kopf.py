"""The Widget operator in kopf: indexes for every read, aiohttp for the writes."""

import asyncio
import base64
import logging
import ssl
import time

import aiohttp
import kopf
import uvloop

API = "samples.ctrlfwk.com/v1"
WIDGETS = ("samples.ctrlfwk.com", "v1", "widgets")
# Not settings.queueing.worker_limit: with indexes, a limit of 16 did not converge in 40 s.
IN_FLIGHT = asyncio.Semaphore(48)  # As many as ctrlfwk has. 16 measured a little worse.


@kopf.on.startup()
async def startup(settings, memo, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.chunk_size = 250
    settings.execution.default_backoff = 1
    login = kopf.login_with_kubeconfig(settings=settings)
    memo.http = aiohttp.ClientSession(
        login.server,
        headers={"Authorization": f"Bearer {login.token}"},
        raise_for_status=True,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=login.ca_path)),
    )


@kopf.on.cleanup()
async def cleanup(memo, **_):
    await memo.http.close()


def child_name(name, spec):
    config = spec.get("config", {})
    return (config.get("name") or f"{name}-config") if config.get("enabled", True) else None


def secret_key(namespace, spec):
    return spec["secretRef"].get("namespace") or namespace, spec["secretRef"]["name"]


def controller_uid(meta):
    return next((ref["uid"] for ref in meta.get("ownerReferences", ()) if ref.get("controller")), None)


@kopf.index("v1", "secrets")
async def usernames(namespace, name, body, **_):
    data = body.get("data") or {}
    if data.get("username") and data.get("password"):
        return {(namespace, name): base64.b64decode(data["username"]).decode(errors="replace")}
    return {}  # None would keep the previous value


@kopf.index("v1", "configmaps")
async def configmaps(namespace, name, body, meta, **_):
    return {(namespace, name): (body.get("data") or {}, controller_uid(meta))}


@kopf.index("v1", "configmaps")
async def children(name, meta, **_):
    return {controller_uid(meta): name}


@kopf.index(*WIDGETS)
async def dependents(namespace, name, spec, body, status, memo, **_):
    memo.body = body
    memo.setdefault("lock", asyncio.Lock())
    memo.setdefault("ready", status.get("conditions", [{}])[0])
    maps = (spec.get("settingsRef", {}).get("name"), child_name(name, spec))
    keys = [("secrets", *secret_key(namespace, spec)), *(("configmaps", namespace, m) for m in maps if m)]
    return {key: [memo] for key in keys}


async def call(http, method, path, body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    async with http.request(method, path, json=body, headers={"Content-Type": kind}) as reply:
        await reply.read()


async def reconcile(widget, usernames, configmaps, children, **_):
    async with widget.lock, IN_FLIGHT:
        body, http = widget.body, widget.http
        meta, spec = body.meta, body.spec
        path, child = f"/api/v1/namespaces/{meta.namespace}/configmaps", child_name(meta.name, spec)
        for stale in set(children.get(meta.uid, ())) - {child}:
            await call(http, "DELETE", f"{path}/{stale}")
        username = next(iter(usernames.get(secret_key(meta.namespace, spec), ())), None)
        reason = "Reconciled" if username else "SecretNotReady"
        if username and child:
            settings_key = meta.namespace, spec.get("settingsRef", {}).get("name")
            settings, _ = next(iter(configmaps.get(settings_key, ())), ({}, None))
            data = {**settings, **spec.get("config", {}).get("data", {}), "username": username}
            current = next(iter(configmaps.get((meta.namespace, child), ())), None)
            if current and current[1] != meta.uid:
                reason = "NameTaken"
            elif not current or current[0] != data:
                desired = {"metadata": {"name": child}, "data": data}
                kopf.append_owner_reference(desired, owner=body)
                await call(http, *(("PUT", f"{path}/{child}") if current else ("POST", path)), desired)
        old = widget.ready
        new = {
            "type": "Ready",
            "status": str(reason == "Reconciled"),
            "reason": reason,
            "observedGeneration": meta["generation"],
        }
        if not new.items() <= old.items():
            since = old.get("status") == new["status"] and old.get("lastTransitionTime")
            new.update(message="", lastTransitionTime=since or time.strftime("%FT%TZ", time.gmtime()))
            url = f"/apis/{API}/namespaces/{meta.namespace}/widgets/{meta.name}/status"
            await call(http, "PATCH", url, {"status": {"conditions": [new]}})
            widget.ready = new


@kopf.on.resume(*WIDGETS)
@kopf.on.create(*WIDGETS)
@kopf.on.update(*WIDGETS)
async def widget_changed(memo, **kwargs):
    await reconcile(memo, **kwargs)


@kopf.on.event("v1", "secrets")
@kopf.on.event("v1", "configmaps")
async def dependency_changed(type, resource, namespace, name, memo, dependents, logger, **kwargs):
    first_sight, memo.seen = "seen" not in memo, True
    if type is None and first_sight:
        return  # the initial listing: on.resume covers it

    async def retrying(widget):  # kopf does not retry event handlers
        for delay in (0.1, 1, 5, 30):
            try:
                return await reconcile(widget, **kwargs)
            except aiohttp.ClientError as error:
                logger.warning("retrying: %s", error)
                await asyncio.sleep(delay)

    await asyncio.gather(*(retrying(w) for (w,) in dependents.get((resource.plural, namespace, name), ())))


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    uvloop.run(kopf.operator(clusterwide=True, standalone=True))
