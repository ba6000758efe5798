"""A likelihood with dependent rows on whole series: its log density, innovations and random residuals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixlang.backends.dependence.arma import ArmaTransform
from mixlang.backends.dependence.base import ResidualTransform, SeriesLayout, sort_series_rows
from mixlang.backends.dependence.compound_symmetry import CompoundSymmetryTransform
from mixlang.backends.dependence.stationary_arma import StationaryArmaTransform
from mixlang.backends.dependence.student import StudentSeries
from mixlang.backends.dependence.unstructured import UnstructuredTransform
from mixlang.backends.numpy import build_numpy_distribution
from mixlang.common.arrays import Floats, Ints
from mixlang.distributions.registry import FAMILIES
from mixlang.ir.dependence import (
    ArmaStructure,
    CompoundSymmetryStructure,
    RowDependence,
    StationaryArmaStructure,
    UnstructuredStructure,
)
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, Const, Expr
from mixlang.ir.model import Likelihood

_TRANSFORMS: Mapping[type, type[ResidualTransform[Any]]] = {
    ArmaStructure: ArmaTransform,
    StationaryArmaStructure: StationaryArmaTransform,
    CompoundSymmetryStructure: CompoundSymmetryTransform,
    UnstructuredStructure: UnstructuredTransform,
}


@dataclass(frozen=True)
class ResidualModel:
    """The parts of a likelihood with dependent rows: `outcome = location + unit * transform(innovations)`."""

    likelihood: Likelihood
    dependence: RowDependence
    location: Expr
    unit: Expr  # the scale of a standardised structure, and otherwise 1
    innovation: DistributionCall  # the distribution of `unit` times an innovation
    nu: Expr | None = None  # if set, the normal innovations of a series are scaled to a multivariate t

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood) -> ResidualModel:
        """Split `likelihood`, which must have a residual structure."""
        call, dependence = likelihood.distribution, likelihood.dependence
        assert dependence and isinstance(call, DistributionCall) and call.location and call.scale
        unit = call.scale if dependence.structure.is_standardized else Const(1.0)
        if dependence.structure.is_standardized and (nu := call.get_argument("nu")):
            normal = DistributionCall("Normal", {"mu": Const(0.0), "sd": call.scale})
            return cls(likelihood, dependence, call.location, unit, normal, nu)
        innovation = replace(call, args={**call.args, str(call.spec.location): Const(0.0)})
        return cls(likelihood, dependence, call.location, unit, innovation)

    def build_transform(self, series_codes: Floats, times: Floats) -> ResidualTransform[Any]:
        """Return the transform on rows with the sorted `series_codes` and `times`."""
        structure = self.dependence.structure
        return _TRANSFORMS[type(structure)](structure, SeriesLayout.from_sorted(series_codes, times))

    def sort_rows(self, axis_data: AxisData) -> SortedSeries:
        """Return the rows of `axis_data`, which must be whole series, in order of series and time."""
        order = sort_series_rows(self.dependence, axis_data)
        rows = axis_data.take(order)
        transform = self.build_transform(*(rows.values[key] for key in self.dependence.keys))
        return SortedSeries(self, rows, np.argsort(order), transform)

    def draw_innovations(
        self, axis_data: AxisData, draws: Draws, rng: np.random.Generator, draw_count: int
    ) -> Floats:
        """Return an innovation from `rng` for each of the `draw_count` `draws` and rows of `axis_data`."""
        distribution = build_numpy_distribution(self.innovation, axis_data, draws, self.likelihood.span)
        values = distribution.draw(rng, (draw_count, axis_data.size))
        return values / evaluate_expression(self.unit, axis_data, draws)

    def get_student_series(self, layout: SeriesLayout, draws: Draws) -> StudentSeries | None:
        """Return the multivariate t of the series in `layout` under `draws`, if the model has one."""
        return StudentSeries(layout, evaluate_expression(self.nu, AxisData(1), draws)) if self.nu else None


@dataclass(frozen=True, eq=False)
class SortedSeries:
    """Whole series of `model`. `ranks` holds the index in `rows` of each row in its original order."""

    model: ResidualModel
    rows: AxisData
    ranks: Ints
    transform: ResidualTransform[Any]

    def _evaluate(self, expr: Expr, draws: Draws) -> Floats:
        return evaluate_expression(expr, self.rows, draws)

    def compute_residuals(self, draws: Draws, draw_count: int) -> Floats:
        """Return the sorted residuals under the `draw_count` `draws`, divided by the model's unit."""
        residuals = self.rows.values[self.model.likelihood.outcomes[0]] - self._evaluate(
            self.model.location, draws
        )
        return np.broadcast_to(
            residuals / self._evaluate(self.model.unit, draws), (draw_count, self.rows.size)
        )

    def compute_log_lik(self, draws: Draws, draw_count: int, *, sums_to_joint: bool) -> Floats:
        """Return each row's conditional log density under the `draw_count` `draws`, in the original order.

        With `sums_to_joint` the condition is the earlier rows, and otherwise it is that of `loo`.
        """
        transform, residuals = self.transform, self.compute_residuals(draws, draw_count)
        whiten = transform.whiten_residuals if sums_to_joint else transform.compute_loo_innovations
        innovations, sds = whiten(residuals, draws)
        unit, call = self._evaluate(self.model.unit, draws), self.model.innovation
        if student := self.model.get_student_series(transform.layout, draws):
            sequential = innovations if sums_to_joint else transform.whiten_residuals(residuals, draws)[0]
            log_lik = student.compute_log_conditionals(sequential, None if sums_to_joint else innovations)
            log_lik -= np.log(unit * sds)
        else:
            args = dict(zip(call.args, (self._evaluate(expr, draws) for expr in call.own_exprs), strict=True))
            log_lik = FAMILIES[call.name].build_scipy(**args).logpdf(innovations * unit) - np.log(sds)
        if key := self.model.likelihood.log_jacobian:
            log_lik += self.rows.values[key]
        return np.asarray(log_lik[:, self.ranks])

    def draw_outcomes(self, draws: Draws, rng: np.random.Generator, draw_count: int) -> Floats:
        """Return new series from `rng` for each of the `draw_count` `draws`, in the original order."""
        innovations = self.model.draw_innovations(self.rows, draws, rng, draw_count)
        if student := self.model.get_student_series(self.transform.layout, draws):
            innovations = student.scale_innovations(innovations, np.zeros(self.rows.size, bool), rng)
        residuals = self.transform.color_innovations(innovations, draws) * self._evaluate(
            self.model.unit, draws
        )
        return np.asarray((self._evaluate(self.model.location, draws) + residuals)[:, self.ranks])
