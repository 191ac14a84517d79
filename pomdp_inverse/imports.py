"""Importing SciPy, or a library that does, quickly."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_pyomos_import_hook() -> Iterator[None]:
    """Pyomo answers an import of SciPy by loading most of it, for a second. It still will, on its own first use."""
    hooks = [finder for finder in sys.meta_path if type(finder).__module__ == "pyomo.common.dependencies"]
    for hook in hooks:
        sys.meta_path.remove(hook)
    try:
        yield
    finally:
        sys.meta_path[:0] = hooks
