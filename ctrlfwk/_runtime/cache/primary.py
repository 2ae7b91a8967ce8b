"""The informer of a kind that controllers reconcile. It holds every object whole."""

import orjson

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import Json, key_of, version_of
from ctrlfwk._runtime.cache.informer import Informer
from ctrlfwk._runtime.cache.packing import Packer, unpack
from ctrlfwk._runtime.cache.store import Entry
from ctrlfwk._runtime.cache.watcher import Watcher
from ctrlfwk._runtime.logs.log import log

_SHAPE = ("labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp")


class PrimaryInformer(Informer):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._packer = Packer()

    def read(self, key: ObjectKey) -> Json | None:
        entry = self.store.get(key)
        return orjson.loads(unpack(entry.body)) if entry and entry.body else None

    def summarize(self, wire: Json) -> Entry:
        metadata = wire["metadata"]
        # Of the server's record of who owns which field, only our own applies are ever looked at.
        if ours := [entry for entry in metadata.pop("managedFields", None) or () if _is_our_apply(entry)]:
            metadata["managedFields"] = ours
        try:
            # orjson's own buffer is several times too large to keep.
            body = self._packer.pack(bytes(memoryview(orjson.dumps(wire))), len(self.store))
        except orjson.JSONEncodeError:
            body = None
            log.warning("Ignoring {} {}: it is nested over 250 levels deep. Edit it.", wire["kind"], key_of(wire))
        return Entry(
            version_of(wire),
            metadata["uid"],
            body=body,
            generation=metadata.get("generation", 0),
            shape=hash(orjson.dumps([metadata.get(part) for part in _SHAPE])),
        )

    def learn(self, wire: Json, body: bytes) -> None:
        if version_of(wire) > self.store.version and wire["apiVersion"] == self.watcher.gvk.api_version:
            self.store.learn(key_of(wire), self.summarize({**wire, "metadata": dict(wire["metadata"])}))


def _is_our_apply(entry: Json) -> bool:
    return entry.get("operation") == "Apply" and entry.get("manager", "").startswith("ctrlfwk-")
