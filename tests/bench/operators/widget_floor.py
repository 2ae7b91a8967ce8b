"""The floor: list+watch, two writes per Widget, 48 in flight, no framework. Token kubeconfig in JSON only.

`--same-writes` adds the sample's other two, for Widgets with a Secret each. It never takes those marks off again.
"""

import asyncio
import base64
import os
import signal
import ssl
import sys
import time
from collections import defaultdict

import aiohttp
import orjson
import uvloop

API = "samples.ctrlfwk.com/v1"
MANAGED_BY = "dependencies.ctrlfwk.com/managed-by"
FINALIZER = "dependencies.ctrlfwk.com/cleanup-dependencies-managed-by"
HAS_SAME_WRITES = "--same-writes" in sys.argv
bookkept = {"widgets": set(), "secrets": set()}  # the keys of those that have the finalizer, or the annotation
cache = {"widgets": {}, "secrets": {}, "configmaps": {}}  # (namespace, name) -> (version, what we need)
users = defaultdict(set)  # (plural, namespace, name) -> Widget keys
owned = defaultdict(set)  # Widget uid -> ConfigMap names
queue, dirty, busy = asyncio.Queue(), set(), set()


def enqueue(key):
    if key not in dirty:
        dirty.add(key)
        if key not in busy:
            queue.put_nowait(key)


def store(plural, obj, gone=False, ours=False):
    meta = obj["metadata"]
    key, version = (meta["namespace"], meta["name"]), int(meta["resourceVersion"])
    if not gone and version <= cache[plural].get(key, (0,))[0]:
        return  # the echo of our own write
    if FINALIZER in meta.get("finalizers", ()) or MANAGED_BY in meta.get("annotations", ()):
        bookkept[plural].add(key)
    if plural == "secrets":
        data = obj.get("data") or {}
        ready = data.get("username") and data.get("password")
        value = base64.b64decode(data["username"]).decode(errors="replace") if ready else None
    elif plural == "configmaps":
        owner = next((ref["uid"] for ref in meta.get("ownerReferences", ()) if ref.get("controller")), None)
        value = obj.get("data") or {}, owner
        if owner:
            (owned[owner].discard if gone else owned[owner].add)(key[1])
    else:
        value = meta["uid"], meta["generation"], obj["spec"], obj.get("status", {}).get("conditions", [{}])[0]
    cache[plural][key] = version, None if gone else value
    if not ours:
        for user in (key,) if plural == "widgets" else users.get((plural, *key), ()):
            enqueue(user)


def read(plural, namespace, name, user=None):
    if user:
        users[plural, namespace, name].add(user)
    return cache[plural].get((namespace, name), (0, None))[1]


async def call(http, method, path, body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    async with http.request(method, path, data=body and orjson.dumps(body), headers={"Content-Type": kind}) as reply:
        return orjson.loads(await reply.read())


async def inform(http, base, plural, synced):
    while True:
        try:
            token, unseen = "", {key for key, (_, value) in cache[plural].items() if value}
            while token is not None:
                page = await call(http, "GET", f"{base}/{plural}?limit=250&continue={token}")
                token, version = page["metadata"].get("continue") or None, page["metadata"]["resourceVersion"]
                for obj in page.pop("items"):
                    unseen.discard((obj["metadata"]["namespace"], obj["metadata"]["name"]))
                    store(plural, obj)
            for namespace, name in unseen:
                meta = {"namespace": namespace, "name": name, "resourceVersion": version, "uid": "", "generation": 0}
                store(plural, {"metadata": meta, "spec": {}}, gone=True)
            synced.set()
            async with http.get(f"{base}/{plural}?watch=1&resourceVersion={version}") as reply:
                async for line in reply.content:
                    event = orjson.loads(line)
                    if event["type"] == "ERROR":
                        break
                    store(plural, event["object"], gone=event["type"] == "DELETED")
        except aiohttp.ClientError as error:
            print(plural, error, file=sys.stderr)
            await asyncio.sleep(1)


async def keep_books(http, widget, secret):
    async def patch(base, plural, key, metadata):
        path = f"{base}/namespaces/{key[0]}/{plural}/{key[1]}"
        store(plural, await call(http, "PATCH", path, {"metadata": metadata}), ours=True)

    if widget not in bookkept["widgets"]:
        dependency = {"apiVersion": "v1", "kind": "Secret", "name": secret[1]}
        record = orjson.dumps({"children": [{"apiVersion": "v1", "kind": "ConfigMap"}], "dependencies": [dependency]})
        annotations = {"inventory.ctrlfwk.com/widget": record.decode()}
        await patch(f"/apis/{API}", "widgets", widget, {"finalizers": [FINALIZER], "annotations": annotations})
    if secret not in bookkept["secrets"]:
        gvk = dict(zip(("Group", "Version", "Kind"), (*API.split("/"), "Widget")))
        entries = orjson.dumps([{"name": widget[1], "namespace": widget[0], "gvk": gvk}])
        await patch("/api/v1", "secrets", secret, {"annotations": {MANAGED_BY: entries.decode()}})


async def reconcile(http, key):
    if not (widget := read("widgets", *key)):
        return
    (namespace, name), (uid, generation, spec, old) = key, widget
    ref, config, path = spec["secretRef"], spec.get("config", {}), f"/api/v1/namespaces/{namespace}/configmaps"
    username = read("secrets", ref.get("namespace") or namespace, ref["name"], key)
    if HAS_SAME_WRITES and username:
        await keep_books(http, key, (namespace, ref["name"]))
    child = (config.get("name") or f"{name}-config") if config.get("enabled", True) else None
    for stale in owned[uid] - {child}:
        owned[uid].discard(stale)
        await call(http, "DELETE", f"{path}/{stale}")
    reason = "Reconciled" if username else "SecretNotReady"
    if username and child:
        settings = "settingsRef" in spec and read("configmaps", namespace, spec["settingsRef"]["name"], key)
        data = {**(settings[0] if settings else {}), **config.get("data", {}), "username": username}
        current = read("configmaps", namespace, child, key)
        if current and current[1] != uid:
            reason = "NameTaken"
        elif not current or current[0] != data:
            owner = {"apiVersion": API, "kind": "Widget", "name": name, "uid": uid, "controller": True}
            body = {"metadata": {"name": child, "ownerReferences": [owner]}, "data": data}
            method, url = ("PUT", f"{path}/{child}") if current else ("POST", path)
            store("configmaps", await call(http, method, url, body), ours=True)
    new = {"type": "Ready", "status": str(reason == "Reconciled"), "reason": reason, "observedGeneration": generation}
    if not new.items() <= old.items():
        since = old.get("status") == new["status"] and old.get("lastTransitionTime")
        new.update(message="", lastTransitionTime=since or time.strftime("%FT%TZ", time.gmtime()))
        url = f"/apis/{API}/namespaces/{namespace}/widgets/{name}/status"
        saved = await call(http, "PATCH", url, {"status": {"conditions": [new]}})
        store("widgets", saved, ours=saved["metadata"]["generation"] == generation)


async def work(http, synced):
    for event in synced:
        await event.wait()
    while True:
        key = await queue.get()
        dirty.discard(key)
        busy.add(key)
        try:
            await reconcile(http, key)
        except aiohttp.ClientError as error:
            print(key, error, file=sys.stderr)
            asyncio.get_running_loop().call_later(1, enqueue, key)
        busy.discard(key)
        if key in dirty:
            queue.put_nowait(key)


async def main():
    with open(os.environ["KUBECONFIG"], "rb") as file:
        config = orjson.loads(file.read())
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster["certificate-authority"]))
    stop, synced = asyncio.Event(), [asyncio.Event() for _ in cache]
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with (
        aiohttp.ClientSession(
            cluster["server"],
            connector=connector,
            headers={"Authorization": f"Bearer {token}"},
            raise_for_status=True,
            skip_auto_headers=["Accept-Encoding"],
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**20,
        ) as http,
        asyncio.TaskGroup() as group,
    ):
        jobs = [inform(http, *args) for args in zip((f"/apis/{API}", "/api/v1", "/api/v1"), cache, synced)]
        tasks = [group.create_task(job) for job in jobs + [work(http, synced) for _ in range(48)]]
        await stop.wait()
        for task in tasks:
            task.cancel()


uvloop.run(main())
