"""Runs Numba's import and compilation where neither a signal nor a fork can cut them short.

Either would leave half-initialized modules or a held lock behind, and break every later call.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from tensorops.forking import delay_fork

_LOCK = threading.RLock()


def run_isolated[R](function: Callable[..., R], *args: Any) -> R:
    """Return `function(*args)`. A fork waits for it, and Ctrl-C interrupts only the caller."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            with delay_fork(), _LOCK:
                future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    if threading.current_thread() is threading.main_thread():  # which alone handles signals
        thread = threading.Thread(target=run, name="tensorops-numba")
        with suppress(RuntimeError):  # no thread starts during an exit
            thread.start()
            thread.join()
    if not future.done():
        run()
    return future.result()
