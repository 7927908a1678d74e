"""Compiles a loop with Numba, through a disk cache whose failures only cost a compilation."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

from tensorops_cpu.isolation import run_isolated

Loop = Callable[..., Any]


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Numba would execute damaged machine code, or a stale file that a failed save left behind."""

    def save(self, key: Any, data: Any) -> None:
        payload = dumps((key, self._source_stamp, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        if entry is None or entry[0] != zlib.crc32(entry[1]):
            return None
        saved_key, source_stamp, data = pickle.loads(entry[1])
        return data if (saved_key, source_stamp) == (key, self._source_stamp) else None


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Treats an unreadable entry as missing, and skips an entry that cannot be written."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._cache_file.__class__ = _VerifiedCacheFile

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a corrupt pickle can raise anything
            with suppress(OSError):
                self.flush()  # so that the next save can read the index
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # the disk is full, or the index is still corrupt
            super().save_overload(sig, data)


def compile_loop(loop: Loop, *constants: Any, reorder: bool = False) -> Loop:
    """Return `loop` compiled for the `constants` of its closure. `reorder` relaxes rounding."""
    # A cache file for each variant: processes that write one file at once can mix its entries up.
    loop.__qualname__ = "_".join([loop.__name__, *map(str, constants)])
    return run_isolated(_make_dispatcher, loop, reorder)


def _make_dispatcher(loop: Loop, reorder: bool) -> Loop:
    fastmath = {"reassoc", "contract"} if reorder else False
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(loop)
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = _OptionalCache(loop)
    # The first call with each signature goes through this method.
    dispatcher.compile = partial(run_isolated, dispatcher.compile)
    compiled: Loop = dispatcher
    return compiled
