"""Compresses the bodies of a kind that has very many objects. They are much alike, so each is set against a sample."""

import zlib
from typing import TypeAlias

Body: TypeAlias = bytes | tuple[bytes, bytes]
"""An object's JSON, or that compressed and the sample that it needs."""

MANY = 2000
"""Up to this many bodies of a kind, their memory matters less than the CPU to compress them."""
# A larger body would hold up the event loop, and its start would be out of the compressor's reach in a sample.
_LARGEST_BYTES = 2**14
# Objects change as they are reconciled, and a sample fits those best that come soon after it.
_BODIES_PER_SAMPLE = 256
# A raw stream, with no checksum. A small hash table is quicker to clear, which is much of the work for a small body.
_WINDOW, _LEVEL, _MEMORY_LEVEL = -15, 4, 4


class Packer:
    def __init__(self) -> None:
        self._sample = b""
        self._uses_left = 0

    def pack(self, body: bytes, held: int) -> Body:
        """`held` is how many bodies of the kind there are."""
        if held <= MANY or len(body) > _LARGEST_BYTES:
            return body
        if not self._uses_left:
            self._sample, self._uses_left = body, _BODIES_PER_SAMPLE
        self._uses_left -= 1
        compressor = zlib.compressobj(_LEVEL, wbits=_WINDOW, memLevel=_MEMORY_LEVEL, zdict=self._sample)
        packed = compressor.compress(body) + compressor.flush()
        return bytes(memoryview(packed)), self._sample  # A copy: zlib shrinks a large buffer, which leaves holes.


def unpack(body: Body) -> bytes:
    return body if isinstance(body, bytes) else zlib.decompressobj(_WINDOW, body[1]).decompress(body[0])
