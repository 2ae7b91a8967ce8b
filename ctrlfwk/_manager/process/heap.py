"""Gives freed memory back to the system.

Each read and each parse borrows a large buffer, which leaves holes in glibc's heap. glibc keeps those pages, so without
this the process would grow for hours, though what it uses stays level.
"""

import asyncio
import contextlib

TRIM_SECONDS = 30.0


async def keep_trimmed() -> None:
    await asyncio.sleep(TRIM_SECONDS)
    with contextlib.suppress(ImportError, OSError, AttributeError):  # Other C libraries have no such function.
        import ctypes

        trim = ctypes.CDLL("libc.so.6").malloc_trim
        while True:
            trim(ctypes.c_size_t(0))
            await asyncio.sleep(TRIM_SECONDS)
