"""Random PyTensor graphs over every operation that the code generator supports."""

import math

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort

# Empty, scalar loops, both vector widths with and without padding, and several vectors.
AXIS_LENGTHS = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 33)
LONG_AXIS_LENGTHS = (256, 259, 301)  # from 256 rows, a sum of logarithms is compiled as a product
MAX_ELEMENT_COUNT = 3000
MAX_MAGNITUDE = 100.0

UNARY_FUNCTIONS = (
    *(pt.exp, pt.expm1, pt.sin, pt.cos, pt.tanh, pt.arctan, pt.sigmoid, pt.softplus, pt.erf, pt.erfc),
    *(pt.erfcx, pt.neg, pt.square, lambda x: x**3),
)
POSITIVE_FUNCTIONS = (
    *(pt.log, pt.log1p, pt.log2, pt.log10, pt.sqrt, pt.reciprocal, pt.gammaln, pt.gamma, pt.psi),
    *(lambda x: x**-2, lambda x: x**-0.5, lambda x: x**1.7, lambda x: pt.log1mexp(-x)),
    *(lambda x: pt.gammainc(2.5, x), lambda x: pt.gammaincc(1.5, x)),
)
UNIT_FUNCTIONS = (pt.erfinv, pt.erfcinv, pt.arctanh, lambda x: pt.betainc(2.0, 3.0, x))
NEGATIVE_FUNCTIONS = (pt.gammaln, pt.gamma)
PIECEWISE_FUNCTIONS = (
    *(pt.abs, pt.sign, pt.floor, pt.ceil, lambda x: pt.clip(x, -0.5, 1.0), lambda x: pt.maximum(0.0, x)),
    *(lambda x: pt.minimum(x, 0.0), lambda x: x.astype("int64").astype("float64")),
)
COMPARISONS = (pt.lt, pt.le, pt.gt, pt.ge, pt.eq, pt.neq)


class GraphBuilder:
    """Builds one graph, and evaluates it with PyTensor's Python implementation of each operation.

    The values keep arguments within each function's domain. A random offset before each discontinuity keeps
    rounding errors from changing the branch.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        shapes = [self._draw_shape() for _ in range(self.rng.integers(1, 4))]
        self.inputs = [pt.tensor(shape=shape) for shape in shapes]
        self.values = {x: np.asarray(self.rng.normal(size=x.type.shape)) for x in self.inputs}
        self.variables = list(self.inputs)
        operations = [getattr(self, name) for name in dir(self) if name.startswith("_apply_")]
        for _ in range(self.rng.integers(2, 8)):
            result = self._choose(operations)(self._choose_variable())
            if result is not None and self._is_well_scaled(result):
                self.variables.append(result)
        self.outputs = [self.variables[-1], self._choose(self.variables)]
        self.logp = pt.add(*(self._reduce_to_scalar(output) for output in self.outputs))

    def evaluate(self, variable):
        """Return the value of `variable`, as PyTensor's Python linker computes it with no rewrites."""
        for node in toposort([variable], blockers=self.values):
            args = [x.data if isinstance(x, Constant) else self.values[x] for x in node.inputs]
            storage = [[None] for _ in node.outputs]
            node.op.perform(node, args, storage)
            self.values.update(zip(node.outputs, (value for (value,) in storage), strict=True))
        return variable.data if isinstance(variable, Constant) else np.asarray(self.values[variable])

    def _is_well_scaled(self, x):
        value = self.evaluate(x)
        return value.ndim <= 4 and value.size <= MAX_ELEMENT_COUNT and (abs(value) < MAX_MAGNITUDE).all()

    def _reduce_to_scalar(self, x):
        return (x * self._draw_constant(self._get_shape(x))).sum() if self.rng.random() < 0.7 else x.sum()

    def _choose(self, options):
        return options[self.rng.integers(len(options))]

    def _choose_variable(self):
        return self.variables[-1] if self.rng.random() < 0.7 else self._choose(self.variables)

    def _get_shape(self, x):
        return self.evaluate(x).shape

    def _draw_shape(self):
        if self.rng.random() < 0.1:
            return (self._choose(LONG_AXIS_LENGTHS),)
        shape = tuple(self._choose(AXIS_LENGTHS) for _ in range(self._choose((0, 1, 1, 1, 2, 2, 2, 3))))
        return shape if math.prod(shape) <= MAX_ELEMENT_COUNT // 4 else shape[:1]

    def _draw_constant(self, shape):
        kind = self.rng.random()
        value = np.full(shape, self._choose((0.0, 1.0, -1.0))) if kind < 0.1 else self.rng.normal(size=shape)
        return pt.constant(value, dtype="float64")

    def _draw_operand(self, shape):
        """Return an expression of exactly `shape`: a constant, or elements of an earlier variable."""
        source = self._choose(self.variables)
        size = self.evaluate(source).size
        if self._get_shape(source) == shape:
            return source
        if not size or self.rng.random() < 0.25:
            return self._draw_constant(shape)
        return source.ravel()[self.rng.integers(-size, size, shape)]

    def _draw_broadcast_operand(self, x):
        shape = self._get_shape(x)[self.rng.integers(x.ndim + 1) :]
        shape = tuple(1 if self.rng.random() < 0.2 else size for size in shape)
        return pt.specify_shape(self._draw_operand(shape), shape)

    def _draw_index(self, shape):
        index, index_length = [], self._choose(AXIS_LENGTHS)
        for size in shape[: self.rng.integers(1, len(shape) + 1)]:
            start, stop = (self._choose((None, int(self.rng.integers(-size, size + 1)))) for _ in range(2))
            options = [slice(None), slice(start, stop, self._choose((1, 1, 2, -1, -3)))]
            if size:
                codes = self.rng.integers(0, size, index_length)
                options += [int(self.rng.integers(-size, size)), codes, np.sort(codes), codes - size]
            index.append(self._choose(options))
        return tuple(index)

    def _add_offset(self, x):
        return x + np.float64(self.rng.normal())

    def _make_positive(self, x):
        return x if (self.evaluate(x) > 0.1).all() else self._choose((pt.softplus, pt.square))(x) + 0.25

    def _fix_shape(self, x):
        """Return `x` with a static shape, which PyTensor needs to broadcast an axis of length 1."""
        shape = self._get_shape(x)
        return x if x.type.shape == shape else pt.specify_shape(x, shape)

    def _apply_unary(self, x):
        return self._choose(UNARY_FUNCTIONS)(x)

    def _apply_positive_function(self, x):
        return self._choose(POSITIVE_FUNCTIONS)(self._make_positive(x))

    def _apply_bounded_function(self, x):
        fraction = pt.sigmoid(x) * 0.75 + 0.125
        if self.rng.random() < 0.5:
            return self._choose(UNIT_FUNCTIONS)(fraction)
        return self._choose(NEGATIVE_FUNCTIONS)(fraction + self.rng.integers(-10, 3, self._get_shape(x)))

    def _apply_piecewise(self, x):
        return self._choose(PIECEWISE_FUNCTIONS)(self._add_offset(x))

    def _apply_arithmetic(self, x):
        operands = [x, self._draw_broadcast_operand(x)][:: self._choose((1, -1))]
        return self._choose((pt.add, pt.sub, pt.mul))(*operands)

    def _apply_binary_function(self, x):
        y = self._draw_broadcast_operand(x)
        return self._choose(
            (
                lambda: x / self._make_positive(y),
                lambda: self._make_positive(x) ** y,
                lambda: pt.maximum(x, self._add_offset(y)),
                lambda: pt.minimum(self._add_offset(y), x),
                lambda: pt.owens_t(x, y),
            )
        )()

    def _apply_scaled_log(self, x):
        logarithm = self._choose((pt.log, pt.log1p))(self._make_positive(x))
        return self._draw_operand(()) * logarithm - x

    def _apply_switch(self, x):
        first, second = (self._choose(COMPARISONS)(x, np.float64(self.rng.normal())) for _ in range(2))
        options = (first, ~first, first & second, first | second, first.all(), second.any())
        branches = [x, self._draw_broadcast_operand(x)][:: self._choose((1, -1))]
        return pt.switch(self._choose(options), *branches)

    def _apply_sum(self, x):
        axes = [axis for axis in range(x.ndim) if self.rng.random() < 0.6]
        return x.sum(axes, keepdims=self.rng.random() < 0.3)

    def _apply_cumsum(self, x):
        return pt.cumsum(x, int(self.rng.integers(x.ndim))) if x.ndim else None

    def _apply_index(self, x):
        return x[self._draw_index(self._get_shape(x))] if x.ndim else None

    def _apply_update(self, x):
        if not x.ndim:
            return None
        shape = self._get_shape(x)
        index = self._draw_index(shape)
        targets = np.arange(math.prod(shape)).reshape(shape)[index]
        update = self._fix_shape(self._draw_operand(self._choose(((), targets.shape))))
        # PyTensor's gradient is wrong for an element that is set twice.
        can_set = np.unique(targets).size == targets.size and self.rng.random() < 0.6
        return (pt.set_subtensor if can_set else pt.inc_subtensor)(x[index], update)

    def _apply_rearrangement(self, x):
        shape = self._get_shape(x)
        options = [
            lambda: x.transpose(tuple(map(int, self.rng.permutation(x.ndim)))),
            lambda: x.reshape(shape[::-1]),
            lambda: pt.expand_dims(x, int(self.rng.integers(x.ndim + 1))),
            lambda: pt.broadcast_to(self._fix_shape(x), (self._choose(AXIS_LENGTHS), *shape)),
        ]
        if x.ndim == 2 and all(shape):
            options.append(lambda: pt.diagonal(x))
        return self._choose(options)()

    def _apply_join(self, x):
        shape = list(self._get_shape(x))
        if not shape or self.rng.random() < 0.3:
            return pt.stack([x, self._draw_operand(tuple(shape)), x], int(self.rng.integers(x.ndim + 1)))
        axis = int(self.rng.integers(x.ndim))
        shape[axis] = self._choose(AXIS_LENGTHS)
        return pt.concatenate([x, self._draw_operand(tuple(shape))][:: self._choose((1, -1))], axis)

    def _apply_product(self, x):
        if not x.ndim or not all(self._get_shape(x)[:-2]):  # PyTensor cannot evaluate an empty batch
            return None
        shape = (self._get_shape(x)[-1], self._choose(AXIS_LENGTHS))
        return x @ self._draw_operand(shape[: self.rng.integers(1, 3)])

    def _apply_factorization(self, x):
        size, is_lower = self._choose((1, 2, 3, 4, 5, 9)), self.rng.random() < 0.6
        batch_shape = self._choose(((), (), (1,), (2,), (3,), (9,), (13,), (2, 3)))
        root = self._draw_operand((*batch_shape, size, size))
        # Diagonal dominance makes either triangle define a well-conditioned positive definite matrix.
        matrix = root + np.eye(size) * (size * abs(self.evaluate(root)).max() + 1)
        if self.rng.random() < 0.7:
            matrix = pt.linalg.cholesky(matrix if is_lower else matrix + matrix.mT, lower=is_lower)
            if self.rng.random() < 0.4:
                return matrix
        right_shape = self._choose(((size,), (size, 1), (size, 5)))
        right_side = self._fix_shape(self._draw_operand(batch_shape + right_shape))
        return pt.linalg.solve_triangular(matrix, right_side, lower=is_lower, b_ndim=len(right_shape))
