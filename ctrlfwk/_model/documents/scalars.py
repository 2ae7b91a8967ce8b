"""What a scalar means to kubectl, whose rules are neither YAML 1.1's, as PyYAML's are, nor 1.2's."""

import base64
import math
import re
from array import array
from decimal import Decimal

TAG = "tag:yaml.org,2002:"
_INT64 = range(-(2**63), 2**63)
_BOOLEANS = {"y Y yes Yes YES true True TRUE on On ON": True, "n N no No NO false False FALSE off Off OFF": False}
_NOT_FINITE = {".inf .Inf .INF +.inf +.Inf +.INF": math.inf, "-.inf -.Inf -.INF": -math.inf, ".nan .NaN .NAN": math.nan}
_WORDS = {word: meaning for words, meaning in (_BOOLEANS | _NOT_FINITE).items() for word in words.split()}
_NUMBER_LIKE = re.compile(r"[-+\d].*|\.\d++(_\d++)*+([eE][-+]?\d++(_\d++)*+)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]{0,19})|0b([-+][01]+)")
_FLOAT = re.compile(r"[-+]?(\.\d++|\d++(\.\d*+)?)([eE][-+]?\d++)?", re.ASCII)
_TAGGED = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (float, int)}


def resolve(text: str) -> object:
    """The meaning of a scalar with no quotes and no tag. Dates and `1:30` stay strings."""
    if text in _WORDS or not _NUMBER_LIKE.fullmatch(text):
        return None if text in ("", "~", "null", "Null", "NULL") else _WORDS.get(text, text)
    if match := _INTEGER.fullmatch(digits := text.replace("_", "")):
        number = int(match[2], 2) if match[2] else int(digits, 8 if match[1] else 0)
        if number in _INT64 or (number < 2**64 and digits.isalnum()):
            return number
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def resolve_tagged(text: str, tag: str) -> object:
    """The meaning of a scalar such as `!!int "1"`. Under a tag that kubectl does not know, it is a string."""
    if (name := tag.removeprefix(TAG) if tag.startswith(TAG) else "") == "binary":
        data = base64.b64decode(re.sub("[\r\n]", "", text), validate=True)
        return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))  # Each bad byte, as in Go.
    if type(value := resolve(text) if name in _TAGGED else text.encode().decode()) not in _TAGGED.get(name, (str,)):
        raise ValueError(f"This value does not fit its tag, !!{name}. Correct it, or remove the tag.")
    return float(value) if name == "float" and isinstance(value, int) else value


def json_value(value: object) -> object:
    """kubectl sends a number as a 64-bit integer if its shortest digits are whole and fit, and otherwise as a float."""
    if type(value) is float and not math.isfinite(value):
        raise ValueError("This is NaN or too large a number. Put quotes round it.")
    if type(value) is float and value.is_integer():
        value = int(Decimal(repr(value)))
    return float(value) if type(value) is int and value not in _INT64 else value


def json_key(key: object) -> str:
    """A map's key as kubectl spells it: `on` becomes "true", `010` becomes "8", and `1.10` becomes "1.1"."""
    if isinstance(key, str) or (isinstance(key, int) and key in _INT64):
        return key if isinstance(key, str) else str(key).lower()
    if not isinstance(key, float):
        raise ValueError("This cannot be a key. Put quotes round it or, if it is {{ }}, render the template first.")
    if not math.isfinite((single := array("f", [key]))[0]):  # Go prints a float key as the shortest %g of 32 bits.
        return str(single[0]).replace("inf", ".inf").replace("nan", ".nan")
    shortest = next(text for places in range(9) if array("f", [float(text := f"{single[0]:.{places}e}")]) == single)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
