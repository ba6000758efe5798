"""Libraries that are slow to import, as modules that load on first attribute access.

A family's class holds its PyTensor, PyMC and SciPy code, yet checking a model must load none of them.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Skip garbage collection during a block of imports, whose objects live as long as the process.

    The collector would traverse them once in each generation, which is a tenth of the time of a first fit.
    """
    if not gc.isenabled():
        yield
        return
    module_count = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # moves every object to the oldest generation, without a traversal
        gc.enable()


class DeferredModule:
    """A proxy that imports the module `name` when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # introspection must not trigger the import
            raise AttributeError(attribute)
        with pause_garbage_collection():
            value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


pt: Any = DeferredModule("pytensor.tensor")
pm: Any = DeferredModule("pymc")
stats: Any = DeferredModule("scipy.stats")
if TYPE_CHECKING:
    from scipy import special as special
else:
    special = DeferredModule("scipy.special")
