"""Compiler from a subset of Python on NumPy arrays to machine code, for algorithms that are no graph.

A routine is an ordinary function, and the interpreter gives the same results. The subset has:

- `float` and `int` scalars, the C-contiguous arrays of `values.py`, `Generator` and the `KERNEL_TYPES`;
- records (dataclasses of these types), and tuples of records of one class;
- `if`, `while`, `for` over a range or a tuple of records, `break`, `return` and calls without recursion;
- indexing and slicing of the first axis with non-negative bounds, `len`, `ravel`, `np.empty`, `np.zeros`;
- arithmetic on vectors, `@` and `np.sum`, each statement fused into one loop. An assigned vector may
  overlap an operand only at the same indices.

Every index, slice and operand length is checked at run time.
"""

from mixlang.codegen.routines.routine import Routine, compile_routine
from mixlang.codegen.routines.values import (
    Cube,
    Indices,
    Matrix,
    ScalarDensity,
    Vector,
    VectorDensity,
    VectorTransform,
)

__all__ = [
    "Cube",
    "Indices",
    "Matrix",
    "Routine",
    "ScalarDensity",
    "Vector",
    "VectorDensity",
    "VectorTransform",
    "compile_routine",
]
