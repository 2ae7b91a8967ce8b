"""The plural under which a kind is served. It is part of a CRD's name, so these rules must never change.

No library is used: one's release could rename a CRD, and they miss names that clusters are full of
(inflection leaves `quota` and `prometheus` as they are, and inflect gives `endpointss`).
"""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

# Matched against the whole last word, so that Human is not taken for a Man.
_IRREGULAR = {
    "child": "children",
    "criterion": "criteria",
    "echo": "echoes",
    "epoch": "epochs",
    "foot": "feet",
    "goose": "geese",
    "hero": "heroes",
    "index": "indices",
    "leaf": "leaves",
    "life": "lives",
    "man": "men",
    "matrix": "matrices",
    "mouse": "mice",
    "person": "people",
    "potato": "potatoes",
    "quiz": "quizzes",
    "tomato": "tomatoes",
    "tooth": "teeth",
    "vertex": "vertices",
    "woman": "women",
}
_UNCOUNTED = frozenset({"chassis", "data", "fish", "information", "media", "metadata", "redis", "sheep"})
_SINGULAR_IN_S = frozenset({"alias", "atlas", "bias", "canvas", "gas", "lens"})
_ENDINGS = (
    (r"(?<=[sx])is$", "es"),
    (r"(ss|us|x|z|ch|sh)$", r"\1es"),
    (r"s$", "s"),  # Endpoints, Settings
    (r"([^aeiou]|qu)y$", r"\1ies"),
    (r"(el|al|ol)f$", r"\1ves"),
    (r"knife$", "knives"),
)


def plural_of(kind: str) -> str:
    """The English plural of a kind, in lower case: `NetworkPolicy` gives `networkpolicies`."""
    lower = kind.lower()
    last = (_WORD.findall(kind) or [kind])[-1]
    word = last.lower()
    if word in _IRREGULAR:
        return lower.removesuffix(word) + _IRREGULAR[word]
    if word in _UNCOUNTED:
        return lower
    if word in _SINGULAR_IN_S or (last.isupper() and word.endswith("s")):  # DNS
        return lower + "es"
    for ending, plural in _ENDINGS:
        if re.search(ending, lower):
            return re.sub(ending, plural, lower)
    return lower + "s"
