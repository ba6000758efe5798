"""The proportional hazards family, with a baseline hazard of cubic M-splines (Ramsay 1988).

The hazard is 0 before the first knot, and keeps its last value after the last one.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, get_constant_data, make_constant, sum_tensors
from mixlang.distributions.base import Shape, UnivariateDistribution, log_diff_exp
from mixlang.distributions.family import Example, Family
from mixlang.distributions.signature import NON_NEGATIVE, ArgumentSpec, DistributionSpec

_DEGREE = 3
_BISECTION_STEPS = 50

type Knots = tuple[float, ...]


@cache
def _build_pieces(knots: Knots, cumulative: bool) -> Floats:
    """Return polynomials in `y - knot` for the basis from each knot on, by (power, knot, basis function)."""
    from scipy.interpolate import BSpline  # slow to import

    padded = np.r_[[knots[0]] * _DEGREE, knots, [knots[-1]] * _DEGREE]
    order = _DEGREE + 1
    spline = BSpline(padded, np.diag(order / (padded[order:] - padded[:-order])), _DEGREE)
    factorials = np.cumprod([1, *range(1, order)])
    pieces = np.stack([spline(knots, power) / factorials[power] for power in range(order)])
    pieces[1:, -1] = 0
    if not cumulative:
        return pieces
    integrals = pieces / np.arange(1, order + 1)[:, None, None]
    return np.concatenate([spline.antiderivative()(knots)[None], integrals])


def evaluate_basis(knots: Knots, y: Floats, cumulative: bool) -> list[Floats]:
    """Return each M-spline of `knots` at `y`, or its integral if `cumulative`."""
    index = np.searchsorted(knots, y, side="right") - 1
    offset = np.minimum(y, 1e60) - np.take(knots, index)
    return [
        np.where(index < 0, 0, np.polynomial.polynomial.polyval(offset, piece[:, index], tensor=False))
        for piece in np.moveaxis(_build_pieces(knots, cumulative), -1, 0)
    ]


def _build_basis(knots: Knots, y: Tensor, cumulative: bool) -> list[Tensor]:
    """Return the same as tensors."""
    if (data := get_constant_data(y)) is not None:
        return list(map(make_constant, evaluate_basis(knots, data, cumulative)))
    columns = []
    for piece in np.moveaxis(_build_pieces(knots, cumulative), -1, 0):
        column = make_constant(0.0)
        for knot, coefficients in zip(knots, piece.T, strict=True):
            value = make_constant(0.0)
            for coefficient in coefficients[::-1]:
                value = value * (y - np.float64(knot)) + make_constant(coefficient)
            column = pt.switch(y >= np.float64(knot), value, column)
        columns.append(column)
    return columns


@dataclass(frozen=True, eq=False)
class Cox(UnivariateDistribution):
    """The survival time whose hazard is `rate` times the sum of M-splines with `weights`."""

    rate: Floats
    weights: tuple[Floats, ...]
    knot_arrays: tuple[Floats, ...]

    @property
    def _knots(self) -> Knots:
        return tuple(
            float(np.ravel(knot)[0]) if np.size(knot) else float(k) for k, knot in enumerate(self.knot_arrays)
        )

    def compute_hazard(self, y: Floats, cumulative: bool) -> Floats:
        """Return the hazard at `y`, or its integral if `cumulative`."""
        basis = evaluate_basis(self._knots, np.asarray(y), cumulative)
        pairs = zip(self.weights, basis, strict=True)
        return self.rate * sum(weight * column for weight, column in pairs)

    def log_tail(self, y: Floats, upper: bool) -> Floats:
        log_survival = -self.compute_hazard(y, cumulative=True)
        return log_survival if upper else log_diff_exp(np.zeros(()), log_survival)

    def inverse_tail(self, log_p: Floats, upper: bool) -> Floats:
        target = -log_p if upper else -log_diff_exp(np.zeros(()), log_p)
        knots, baseline = self._knots, np.where(target == 0, 0, target / self.rate)
        # Select the polynomial of the cumulative baseline hazard that reaches `baseline`, then bisect on it.
        pieces = [
            [sum(weight * x for weight, x in zip(self.weights, row, strict=True)) for row in piece]
            for piece in _build_pieces(knots, True).swapaxes(0, 1)
        ]
        widths = [*np.diff(knots), 0.0]
        selected: list[Any] = [knots[0], widths[0], *pieces[0]]
        for knot, width, piece in zip(knots[1:], widths[1:], pieces[1:], strict=True):
            is_beyond, candidates = baseline > piece[0], [knot, width, *piece]
            selected = [np.where(is_beyond, *pair) for pair in zip(candidates, selected, strict=True)]
        start, step, constant, *coefficients = selected
        offset, excess = np.zeros(()), baseline - constant
        for _ in range(_BISECTION_STEPS):
            step = step / 2
            middle, total = offset + step, coefficients[-1]
            for coefficient in coefficients[-2::-1]:
                total = total * middle + coefficient
            offset = np.where(total * middle < excess, middle, offset)
        y: Floats = start + np.where(baseline > pieces[-1][0], excess / coefficients[0], offset + step)
        return y

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return self.inverse_tail(-rng.standard_exponential(shape), upper=True)

    def mean(self) -> Floats:
        return self.mean_between(np.zeros(()), np.array(np.inf))

    def mean_between(self, low: Floats, high: Floats) -> Floats:
        """Integrate the conditional survival function: by quadrature between knots, and exactly after."""
        knots, low = self._knots, np.maximum(low, self._knots[0])
        reference = self.log_tail(low, True)
        remainder, total = np.exp(self.log_tail(high, True) - reference), np.zeros(())
        for left, right in pairwise(knots):
            start, end = np.clip(left, low, high), np.clip(right, low, high)
            for node, weight in zip(*_get_quadrature_rule(), strict=True):
                survival = np.exp(self.log_tail(start + (end - start) * node, True) - reference)
                total = total + weight * (end - start) * (survival - remainder)
        start = np.clip(knots[-1], low, high)
        tail = np.exp(self.log_tail(start, True) - reference) - remainder
        total = total + tail / self.compute_hazard(np.array(knots[-1]), cumulative=False)
        total = total - np.where(np.isinf(high), 0, (high - start) * remainder)
        mean: Floats = low + total / (1 - remainder)
        return mean


@cache
def _get_quadrature_rule() -> tuple[Floats, Floats]:
    """Return nodes and weights on [0, 1], denser near 0, where a high hazard puts all the mass."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    return ((nodes + 1) / 2) ** 2, weights * (nodes + 1) / 2


class CoxFamily(Family):
    """The hazard is `mu` times a baseline, whose `weights` have two more parts than `knots`."""

    spec = DistributionSpec(
        "Cox",
        (
            ArgumentSpec("mu", "positive", ("rate",)),
            ArgumentSpec("weights", "simplex"),
            ArgumentSpec("knots", "knots"),
        ),
        NON_NEGATIVE,
    )
    example = Example({"mu": 1.7, "weights": (0.1, 0.3, 0.15, 0.25, 0.2), "knots": (0, 1.5, 4)})

    @staticmethod
    def build_numpy(mu: Floats, weights: tuple[Floats, ...], knots: tuple[Floats, ...]) -> Cox:
        return Cox(mu, weights, knots)

    def _build_baseline(self, y: Tensor, cumulative: bool) -> Tensor:
        knots = tuple(self.evaluate_data(knot).item() for knot in self.vector_args["knots"])
        pairs = zip(self.vector_args["weights"], _build_basis(knots, y, cumulative), strict=True)
        return sum_tensors([weight.value * column for weight, column in pairs])

    def _build_log_density(self, y: Tensor) -> Tensor:
        log_hazard = self.args["mu"].log + pt.log(self._build_baseline(y, cumulative=False))
        return log_hazard + self._build_log_tail(y, upper=True)

    def _build_log_tail(self, y: Tensor, upper: bool) -> Tensor:
        log_survival = -self.args["mu"].value * self._build_baseline(y, cumulative=True)
        return log_survival if upper else pt.log1mexp(log_survival)
