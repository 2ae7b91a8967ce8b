"""Makes a workload's pods roll when data that they read changes."""

import hashlib
import hmac

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.kube_object import KubeObject
from ctrlfwk._model.wire import canonical

ROLL = "ctrlfwk.com/rolls-on"


def roll_on_change(*objects: KubeObject | None) -> dict[str, str]:
    """Annotations for a pod template that change when, and only when, the data of one of these live objects does.

    The digest is keyed with each object's UID, so someone who can read the workload but not the Secret cannot test
    guesses against it. An object that is deleted and made again thus rolls the pods too. `None` stands for an
    optional dependency that is missing.
    """
    digest = hashlib.sha256()
    for obj in objects:
        if obj is None:
            digest.update(b"absent")
            continue
        if not obj.metadata.uid:
            raise UsageError("roll_on_change takes live objects, such as the outputs in ctx.data. This one has no UID.")
        content = {name: part for name, part in obj.to_wire().items() if name in ("data", "binaryData", "spec")}
        text = canonical(content)
        digest.update(hmac.digest(obj.metadata.uid.encode(), text, "sha256"))
    return {ROLL: digest.hexdigest()[:32]}
