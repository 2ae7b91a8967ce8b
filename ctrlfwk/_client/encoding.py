"""Request bodies that reach the server unchanged, though it parses an apply as YAML."""

import re

import orjson

from ctrlfwk._model.errors import TerminalError
from ctrlfwk._model.secrets import revealed

# YAML folds these into spaces or refuses them when raw. It also refuses an escaped surrogate pair, so all else
# goes as UTF-8.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def encode(body: object) -> bytes:
    try:
        try:
            data = orjson.dumps(body)
        except orjson.JSONEncodeError:  # An author's patch may hold a SecretStr.
            data = orjson.dumps(revealed(body, body))
    except (orjson.JSONEncodeError, RecursionError) as error:
        raise TerminalError(f"The object cannot be sent as JSON: {error}.") from None
    if data.isascii() and b"\x7f" not in data:
        return data
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
