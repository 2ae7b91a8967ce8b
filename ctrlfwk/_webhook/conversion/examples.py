"""Makes up values that fit a schema. A model's own validators may still refuse them."""

import base64
import contextlib
import math
import re
import string
import uuid
from collections.abc import Callable
from random import Random
from typing import Any

from rstr.xeger import Xeger

from ctrlfwk._model.wire import Json
from ctrlfwk._webhook.conversion.schema import Schema

# Below this depth only what is required is made, or a pod template would come out at megabytes.
_DEEPEST = 6
_FORMATS: dict[str, Callable[[Random], str]] = {
    "date-time": lambda random: f"20{random.randint(10, 40)}-01-02T03:04:05Z",
    "date": lambda random: f"20{random.randint(10, 40)}-01-02",
    "time": lambda random: f"{random.randint(10, 23)}:04:05",
    "duration": lambda random: f"PT{random.randint(1, 59)}S",
    "uri": lambda random: f"https://example.com/{random.randrange(1000)}",
    "email": lambda random: f"user{random.randrange(1000)}@example.com",
    "ipv4": lambda random: f"192.0.2.{random.randrange(256)}",
    "ipv6": lambda random: f"2001:db8::{random.randrange(1, 1000)}",
    "uuid": lambda random: str(uuid.UUID(int=random.getrandbits(128), version=4)),
    "byte": lambda random: base64.b64encode(random.randbytes(6)).decode(),
}


class Examples:
    def __init__(self, schema: Schema, seed: int, *, optional: float) -> None:
        """`optional` is the chance that a field which need not be there is made."""
        self._schema = schema
        self._random = Random(seed)
        self._optional = optional

    def make(self, node: Json, depth: int = 0) -> Any:
        random = self._random
        node = random.choice(self._schema.branches(node) or [{"const": None}])
        if "const" in node:
            return node["const"]
        if choices := node.get("examples") or node.get("enum"):
            return random.choice(choices)
        match node.get("type"):
            case "object":
                return self._object(node, depth + 1)
            case "array":
                count = self._size(node.get("minItems", 0), node.get("maxItems"), depth)
                return [self.make(item, depth + 1) for item in node.get("prefixItems") or [node["items"]] * count]
            case "boolean":
                return random.random() < 0.5
            case "integer" | "number":
                return self._number(node)
        return self._text(node)

    def _object(self, node: Json, depth: int) -> Json:
        chance = self._optional if depth < _DEEPEST else 0
        if "properties" in node:
            required = node.get("required", ())
            return {
                name: self.make(field, depth)
                for name, field in node["properties"].items()
                if name in required or self._random.random() < chance
            }
        values, keys = node.get("additionalProperties"), node.get("propertyNames", {})
        for pattern, patterned in node.get("patternProperties", {}).items():
            values, keys = patterned, keys | {"pattern": pattern}
        count = self._size(node.get("minProperties", 0), node.get("maxProperties"), depth)
        return {self.make(keys): self.make(values if isinstance(values, dict) else {}, depth) for _ in range(count)}

    def _size(self, least: int, most: int | None, depth: int) -> int:
        return self._random.randint(least, min(least + 3, most or least + 3)) if depth < _DEEPEST else least

    def _number(self, node: Json) -> float:
        is_whole = node["type"] == "integer"
        step = node.get("multipleOf", 1 if is_whole else 1 / 64)
        lows = [math.ceil(node["minimum"] / step)] if "minimum" in node else []
        lows += [math.floor(node["exclusiveMinimum"] / step) + 1] if "exclusiveMinimum" in node else []
        highs = [math.floor(node["maximum"] / step)] if "maximum" in node else []
        highs += [math.ceil(node["exclusiveMaximum"] / step) - 1] if "exclusiveMaximum" in node else []
        low = max(lows, default=min([0, *(high - 1000 for high in highs if high < 0)]))
        high = max(low, min([low + 1000, *highs]))
        steps = self._random.choice([low, high, self._random.randint(low, high), self._random.randint(low, high)])
        return int(steps * step) if is_whole else float(steps * step)

    def _text(self, node: Json) -> str:
        if make := _FORMATS.get(node.get("format", "")):
            return make(self._random)
        if "pattern" in node:
            with contextlib.suppress(re.error):  # pydantic's patterns are Rust's, which knows classes that re lacks.
                return Xeger(self._random, star_plus_limit=3).xeger(node["pattern"])
        length = min(max(node.get("minLength", 0), self._random.randint(3, 8)), node.get("maxLength", math.inf))
        return "".join(self._random.choices(string.ascii_lowercase, k=length))
