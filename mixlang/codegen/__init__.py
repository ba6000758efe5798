"""Compiler from PyTensor graphs to machine code. It needs no C compiler."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mixlang.codegen.compile import (
        CompiledTransform,
        Kernel,
        compile_density,
        compile_density_and_transform,
        compile_transform,
        compose_kernels,
    )
    from mixlang.codegen.graph.layout import MAX_LANES
    from mixlang.codegen.interpreter import build_elementwise_function, evaluate_tensors
    from mixlang.codegen.partials import ElementwisePartials

__all__ = [
    "MAX_LANES",
    "CompiledTransform",
    "ElementwisePartials",
    "Kernel",
    "build_elementwise_function",
    "compile_density",
    "compile_density_and_transform",
    "compile_transform",
    "compose_kernels",
    "evaluate_tensors",
]

_EXPORTING_MODULES = ("compile", "graph.layout", "interpreter", "partials")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import an export at its first use, so that `rowwise` can be imported without PyTensor."""
        for module_name in _EXPORTING_MODULES if name in __all__ else ():
            if hasattr(module := import_module(f"{__name__}.{module_name}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
