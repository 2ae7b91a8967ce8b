"""What a YAML scalar means to kubectl, whose rules are neither YAML 1.1's, as PyYAML's are, nor 1.2's.

Each function raises `ValueError` with a cause and a cure that do not quote the scalar.
"""

import base64
import math
import re
import struct
from decimal import Decimal
from typing import TypeAlias

Scalar: TypeAlias = str | int | float | bool | None

TAG = "tag:yaml.org,2002:"
_INT64 = range(-(2**63), 2**63)
_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in (
        (True, ("y", "yes", "true", "on")),
        (False, ("n", "no", "false", "off")),
        (None, ("", "~", "null")),
        (math.inf, (".inf", ".Inf", "+.inf", "+.Inf")),
        (-math.inf, ("-.inf", "-.Inf")),
        (math.nan, (".nan", ".NaN")),
    )
    for word in words
    for spelling in (word, word.upper(), word[:1].upper() + word[1:])
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_SIGNED_BINARY = re.compile(r"0b[-+][01]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?")
_FRACTION = re.compile(r"\.[0-9]++(_[0-9]++)*+([eE][-+]?[0-9]++(_[0-9]++)*+)?")
_TAGGED_TYPES = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (float, int)}


def resolve(text: str) -> Scalar:
    """The meaning of a scalar with no quotes and no tag. Dates and `1:30` stay strings."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] == ".":
        return _float(text, text) if _FRACTION.fullmatch(text) else text
    if text[0] not in "+-0123456789":
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if number in _INT64 or (number < 2**64 and digits[0] not in "+-"):
            return number
    if _SIGNED_BINARY.fullmatch(digits) and (number := int(digits[2:], 2)) in _INT64:
        return number
    return _float(digits, text) if _FLOAT.fullmatch(digits) else text


def _float(digits: str, text: str) -> Scalar:
    number = float(digits)
    return text if math.isinf(number) else number


def resolve_tagged(text: str, tag: str) -> Scalar:
    """The meaning of a scalar such as `!!int "1"`. Under a tag that kubectl does not know, it is a string."""
    name = tag.removeprefix(TAG) if tag.startswith(TAG) else ""
    if name == "binary":
        try:
            data = base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
        except ValueError:
            raise ValueError("This !!binary value is not base64. Encode it, or remove the tag.") from None
        # Go replaces each bad byte, where Python's "replace" would take a run of them for one.
        return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))
    if name not in _TAGGED_TYPES:
        return text
    value = resolve(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(f"This value does not fit its tag, !!{name}. Correct it, or remove the tag.")
    return float(value) if name == "float" and isinstance(value, int) else value


def json_number(number: int | float) -> int | float:
    """A number as kubectl sends it: a 64-bit integer if it is whole and fits, otherwise a float."""
    if isinstance(number, float):
        if not math.isfinite(number):
            raise ValueError("Kubernetes has no infinite number and no NaN. Put quotes round this value.")
        if not number.is_integer():
            return number
        number = int(Decimal(repr(number)))  # It travels as its shortest digits, padded with zeros.
    return number if number in _INT64 else float(number)


def json_key(key: object) -> str:
    """A map's key as kubectl spells it: `on` becomes "true", `010` becomes "8", and `1.10` becomes "1.1"."""
    if isinstance(key, str):
        return key
    if isinstance(key, float):
        return _float_key(key)
    if isinstance(key, int) and key in _INT64:
        return str(key).lower()
    if isinstance(key, dict | list):
        raise ValueError("A map or a list cannot be a key. If this is a template's {{ }}, render the template first.")
    raise ValueError("This key is empty, null or too large a number. Put quotes round it.")


def _float_key(number: float) -> str:
    """Go's shortest %g of a 32-bit float."""
    number = _single(number)
    if not math.isfinite(number):
        return str(number).replace("inf", ".inf").replace("nan", ".nan")
    spellings = (f"{number:.{decimals}e}" for decimals in range(9))
    shortest = next(spelling for spelling in spellings if _single(float(spelling)) == number)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest


def _single(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
