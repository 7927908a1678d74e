"""What the suite knows about each op. Every module here is imported, and declares its ops."""

import importlib
import pkgutil

from .registry import DECLARATIONS, EXAMPLES, is_specified

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

DRAWN_OPS = tuple(op for op, declaration in DECLARATIONS.items() if declaration.draw)

__all__ = ["DECLARATIONS", "DRAWN_OPS", "EXAMPLES", "is_specified"]
