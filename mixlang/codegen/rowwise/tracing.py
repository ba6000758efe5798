"""An array type that records NumPy operations as a graph.

A traced array stands for a matrix with any number of rows, and its node describes one row: a scalar if the
matrix has one column, and a vector otherwise. A NumPy operand is a constant that all rows share.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node, apply_op
from mixlang.codegen.graph.operations import UnsupportedOperationError
from mixlang.codegen.scalar_ops import SCALAR_OPS, truncate_toward_zero

type Array = Any
"""A `TracedArray`, or a NumPy array with the axes (row, column)."""

_UFUNC_ALIASES = {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "absolute": "abs"},
    **{"power": "pow", "square": "sqr", "expit": "sigmoid", "equal": "eq", "not_equal": "neq"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"bitwise_and": "and", "bitwise_or": "or"},
}


def _compute_rising_factorial(x: Node, count: Node) -> Node:
    match graph.get_uniform_value(count):
        case 1:
            return x
        case -1:
            return 1.0 / (x - 1.0)
    if graph.get_uniform_value(x) == 1:
        return SCALAR_OPS["gamma"](count + 1.0)
    raise UnsupportedOperationError("poch")


def _step_toward_infinity(x: Node, direction: Node) -> Node:
    """Return `x` moved by one or two units in the last place toward the infinite `direction`."""
    if abs(limit := graph.get_uniform_value(direction) or 0) != np.inf:
        raise UnsupportedOperationError("nextafter")
    step = apply_op("abs", x) * 2.0**-52 + float(np.finfo(float).tiny)
    return apply_op("select", SCALAR_OPS["isinf"](x), x, x + step * float(np.sign(limit)))


_COMPOUND_UFUNCS: Mapping[str, Callable[..., Node]] = {
    "log_expit": lambda x: -apply_op("softplus", -x),
    "isfinite": lambda x: apply_op("lt", apply_op("abs", x), np.inf),
    "logit": lambda p: apply_op("log", p / (1.0 - p)),
    "hypot": lambda a, b: apply_op("sqrt", a * a + b * b),
    "nextafter": _step_toward_infinity,
    "poch": _compute_rising_factorial,
    "remainder": lambda a, b: a - apply_op("floor", a / b) * b,
    "logaddexp": lambda a, b: apply_op(
        "select",
        apply_op("eq", a, b),
        a + np.log(2),
        SCALAR_OPS["maximum"](a, b) + apply_op("softplus", -apply_op("abs", a - b)),
    ),
}


class _Symbolic(NDArrayOperatorsMixin):
    """Raises `UnsupportedOperationError` for each operation that a subclass does not record."""

    def _reject_operation(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperationError("an operation that needs the values of a traced array")

    __array__ = __bool__ = __float__ = __iter__ = __len__ = __setitem__ = _reject_operation

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedOperationError(f"the attribute {name} of a traced array")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = _UFUNC_ALIASES.get(ufunc.__name__, ufunc.__name__)
        # `a += b` rebinds `a` to the result, so it needs no mutation.
        is_augmented = name in ("add", "sub", "mul") and kwargs.get("out", [None])[0] is inputs[0]
        function = _COMPOUND_UFUNCS.get(name) or SCALAR_OPS.get(name)
        if method != "__call__" or function is None or len(kwargs) > is_augmented:
            raise UnsupportedOperationError(ufunc.__name__)
        return TracedArray(function(*map(to_node, inputs)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _ARRAY_FUNCTIONS:
            raise UnsupportedOperationError(function.__name__)
        return _ARRAY_FUNCTIONS[function](*args, **kwargs)


@dataclass(frozen=True, eq=False)
class TracedStack(_Symbolic):
    """`parts`, stacked along a new last axis. It supports no further operation."""

    parts: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class TracedArray(_Symbolic):
    """A matrix of doubles, each row of which is `node`. Booleans are 0 and 1."""

    node: Node

    @property
    def shape(self) -> tuple[None, int]:
        """Return the shape, whose number of rows is unknown."""
        return None, get_width(self.node)

    def __getitem__(self, index: Any) -> TracedArray:
        match index:
            case (slice(start=None, stop=None, step=None), slice(step=None) as columns):
                start, stop, _ = columns.indices(self.shape[1])
                if stop - start > 1:
                    return TracedArray(Node("slice", (stop - start,), (self.node,), value=start))
        raise UnsupportedOperationError(f"the index {index} of a traced array")

    def astype(self, dtype: Any) -> TracedArray:
        """Return the array with the values that it has as `dtype`, which is float or int64."""
        if dtype is np.int64:
            return TracedArray(truncate_toward_zero(self.node))
        return self if dtype is float else self._reject_operation()

    def clip(self, low: Array | float, high: Array | float) -> TracedArray:
        """Return the array with its values limited to the range from `low` to `high`."""
        return TracedArray(SCALAR_OPS["clip"](self.node, to_node(low), to_node(high)))

    def _reduce_columns(self, op: str, axis: int | None, keepdims: bool) -> TracedArray:
        if axis != 1 or not keepdims:
            raise UnsupportedOperationError(f"{op} with axis={axis} and keepdims={keepdims}")
        return TracedArray(Node(op, (), (self.node,))) if self.node.shape else self

    def sum(self, axis: int | None = None, keepdims: bool = False) -> TracedArray:
        """Return the sum of each row. `axis` must be 1, and `keepdims` True."""
        return self._reduce_columns("sum", axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> TracedArray:
        """Return the mean of each row. `axis` must be 1, and `keepdims` True."""
        return TracedArray(self.sum(axis, keepdims).node / float(self.shape[1]))

    def max(self, axis: int | None = None, keepdims: bool = False) -> TracedArray:
        """Return the maximum of each row, ignoring NaN. `axis` must be 1, and `keepdims` True."""
        return self._reduce_columns("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> TracedArray:
        """Return the minimum of each row, ignoring NaN. `axis` must be 1, and `keepdims` True."""
        return self._reduce_columns("min", axis, keepdims)


def get_width(node: Node) -> int:
    """Return the number of columns of the matrix whose row is `node`."""
    return node.shape[0] if node.shape else 1


def create_input(width: int) -> TracedArray:
    """Return a new input with `width` columns."""
    return TracedArray(Node("input", (width,) if width > 1 else ()))


def to_node(value: Array | float) -> Node:
    """Return the node of `value`. A NumPy array must have a single row."""
    if isinstance(value, TracedArray):
        return value.node
    array = np.asarray(value, float)
    if array.ndim and array.size != array.shape[-1]:
        raise UnsupportedOperationError(f"a constant of shape {array.shape}")
    return graph.make_constant(array)


def apply_traced(op: str, *operands: Array | float) -> Array:
    """Apply the graph's elementwise `op` to `operands`."""
    return TracedArray(apply_op(op, *map(to_node, operands)))


def _stack_parts(parts: Sequence[Array], axis: int = 0) -> TracedStack:
    if axis != -1:
        raise UnsupportedOperationError(f"stack with axis={axis}")
    return TracedStack(tuple(parts))


def _replace_nonfinite(x: Array) -> Array:
    limit = np.finfo(float).max
    return np.where(np.isnan(x), 0.0, np.minimum(np.maximum(x, -limit), limit))


_ARRAY_FUNCTIONS: Mapping[Any, Callable[..., Any]] = {
    np.where: partial(apply_traced, "select"),
    np.broadcast_arrays: lambda *arrays: arrays,
    np.broadcast_to: lambda array, _: array,
    np.clip: lambda *arrays: TracedArray(SCALAR_OPS["clip"](*map(to_node, arrays))),
    np.stack: _stack_parts,
    np.nan_to_num: _replace_nonfinite,
}
