"""Handing freed memory back to the system. A backlog would otherwise leave the worker at its largest for good."""

import ctypes

import pyarrow as pa

# glibc's alone. By itself, it returns only what lies above the last block in use.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_unused() -> None:
    pa.default_memory_pool().release_unused()
    if _trim:
        _trim(0)
