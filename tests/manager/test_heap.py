"""What the operator does about its C heap. The soak test shows the effect."""

import asyncio
import ctypes
from types import SimpleNamespace

import pytest

from ctrlfwk._manager.process import heap


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(heap, "TRIM_SECONDS", 0)


async def test_the_heap_is_trimmed_again_and_again(monkeypatch):
    calls = asyncio.Queue()
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(malloc_trim=calls.put_nowait))
    trimming = asyncio.create_task(heap.keep_trimmed())
    assert [(await calls.get()).value for _ in range(3)] == [0, 0, 0]
    trimming.cancel()


async def test_a_c_library_that_cannot_trim_is_no_error(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace())
    assert await heap.keep_trimmed() is None
