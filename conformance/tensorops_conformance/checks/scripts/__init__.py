"""Short programs with literal results, for behavior that one call on small tensors cannot test.

Every module here is imported, and adds its functions to `SCRIPTS`.
"""

import importlib
import pkgutil

from .registry import SCRIPTS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["SCRIPTS"]
