"""A volume for the operator's pod, as `--volume` gives it."""

import re
from typing import NamedTuple, Self

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.model import Json

_FORM = re.compile(r"(secret|configmap|pvc|emptydir):([a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?):(/[^:]+)", re.ASCII)


class Volume(NamedTuple):
    kind: str
    source: str
    path: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _FORM.fullmatch(text)) or not text.isprintable():
            raise UsageError(
                f"{text!r} is not valid for --volume. Use KIND:NAME:/PATH, as in secret:tls:/etc/tls, "
                "where KIND is secret, configmap, pvc or emptydir."
            )
        return cls(match[1], match[2], match[3].rstrip("/") or "/")

    def in_pod(self, name: str) -> Json:
        sources: dict[str, Json] = {
            "secret": {"secret": {"secretName": self.source}},
            "configmap": {"configMap": {"name": self.source}},
            "pvc": {"persistentVolumeClaim": {"claimName": self.source}},
            "emptydir": {"emptyDir": {}},
        }
        return {"name": name, **sources[self.kind]}
