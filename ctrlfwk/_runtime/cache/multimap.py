"""Maps each key to a set. Most keys have one member, and a tuple of one takes a quarter of a set's memory."""

from collections.abc import Hashable
from typing import TypeVar

_KeyT = TypeVar("_KeyT", bound=Hashable)
_MemberT = TypeVar("_MemberT", bound=Hashable)


class MultiMap(dict[_KeyT, tuple[_MemberT] | set[_MemberT]]):
    """A key with no members is absent."""

    def add(self, key: _KeyT, member: _MemberT) -> None:
        members = self.get(key)
        if members is None:
            self[key] = (member,)
        elif isinstance(members, set):
            members.add(member)
        elif member not in members:
            self[key] = {*members, member}

    def discard(self, key: _KeyT, member: _MemberT) -> None:
        members = self.get(key, ())
        if isinstance(members, set) and len(members) > 1:
            members.discard(member)
        elif member in members:
            del self[key]
