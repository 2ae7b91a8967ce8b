"""What the YAML and the JSON parser both give, and the limits that both keep."""

from dataclasses import dataclass

MAX_BYTES = 64 * 2**20
"""The size of one file."""

MAX_DEPTH = 128
"""How deep maps and lists may nest, with aliases expanded. The server's answer must fit pydantic's 255, too."""

MAX_ALIAS_BYTES = 32 * 2**20
"""How much all the aliases of a file may add to it, each key and value counting as its text plus 64 bytes."""


class Fault(Exception):
    """Something wrong at a line. The message gives the cause and the cure, and nothing from the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(line, message)
        self.line = line
        self.message = message


def too_deep(line: int) -> Fault:
    return Fault(line, f"Maps and lists nest deeper here than the limit of {MAX_DEPTH} levels. Flatten them.")


@dataclass(frozen=True, repr=False)
class Tree:
    """One parsed document."""

    value: object
    line: int
    part_lines: dict[int, tuple[object, int]]
    """Where maps that may be a List's items start, by `id`. Holding each map keeps its id from being used again."""

    def line_of(self, part: object, default: int) -> int:
        return self.part_lines.get(id(part), (part, default))[1]
