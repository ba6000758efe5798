"""A checked model as a standard `pm.Model`."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCorrTransform

from mixlang.backends.pymc.centering import HierarchicalPrior, create_constants, find_hierarchical_priors
from mixlang.backends.pymc.custom_distributions import (
    build_custom_likelihood,
    build_custom_prior,
    build_ordered_prior,
)
from mixlang.backends.pymc.dependence import build_dependent_likelihood
from mixlang.backends.pymc.latent_series import build_latent_series
from mixlang.backends.pymc.native_distributions import find_native_distribution
from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.codegen import evaluate_tensors
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel, DerivedQuantity, Likelihood, Prior, get_centered_parameter
from mixlang.ir.ordered_members import build_elementwise_distribution, get_shifts, has_identical_members
from mixlang.ir.row_weights import compute_row_weights, select_weighted_rows
from mixlang.syntax.ast import DataFile
from mixlang.syntax.printer import format_statement

CHECKSUM_NAME = "mixlang_checksum"
_RESERVED_NAMES = ("chain", "draw", "unconstrained_parameter", CHECKSUM_NAME)


@dataclass(frozen=True, eq=False)
class PyMCExport:
    """The `pm.Model` of a checked model, with the correspondence between their names."""

    checked: CheckedModel
    model: pm.Model
    variable_names: Mapping[str, str]  # by parameter or definition
    free_names: Sequence[str]  # the random variable of each prior
    observed_values: Mapping[str, Floats]  # by the name of the observed variable
    noncentered: Mapping[tuple[str, ...], HierarchicalPrior]  # by the names of the prior

    def convert_point(self, values: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return the value of each free random variable, given the `values` of the parameters."""
        point, tensors = {}, create_constants(self.checked, values)
        for prior, free_name in zip(self.checked.priors, self.free_names, strict=True):
            dimension = self.checked.parameters[prior.names[0]].dimension
            lowerer = ExpressionLowerer(self.checked.design.get_axis_data(dimension), tensors)
            if prior.names in self.noncentered:
                point[free_name] = self.noncentered[prior.names].standardize(lowerer)
                continue
            arrays = [tensors[name].data for name in prior.names]
            arrays = [
                array if shift is None else array + evaluate_tensors([lowerer(shift)], {})[0]
                for array, shift in zip(arrays, get_shifts(prior), strict=True)
            ]
            point[free_name] = np.stack(arrays, axis=-1) if len(arrays) > 1 else arrays[0]
        return point


def export_model(model: CheckedModel, noncentered: Iterable[HierarchicalPrior] = ()) -> PyMCExport:
    """Build the PyMC model of `model`, with each prior in `noncentered` in its non-centred form.

    Every parameter and definition is a variable under its own name. Where PyMC samples something else, the
    parameter is a Deterministic of it: of `R_cholesky`, `Intercept_centered`, `u_standardized`, or a vector
    such as `[u, v]`. A dimension that shares its name with a parameter gets the suffix `_level`. A
    transformed outcome is observed on its transformed scale. A prior with a matrix is always non-centred.
    """
    correlated = (entry for entry in find_hierarchical_priors(model) if entry.prior.covariance)
    by_names = {entry.prior.names: entry for entry in (*noncentered, *correlated)}
    with pm.Model(model=None) as target:
        builder = _ModelBuilder(model, target)
        free_names = [builder.add_prior(prior, by_names.get(prior.names)) for prior in model.priors]
        for derived in model.derived:
            builder.add_derived(derived)
        observed_values = dict(map(builder.add_likelihood, model.likelihoods))
        pm.Data(CHECKSUM_NAME, float(compute_checksum(model)))
    return PyMCExport(model, target, builder.variable_names, free_names, observed_values, by_names)


def compute_checksum(model: CheckedModel) -> int:
    """Return a CRC of the equations and design arrays of `model`, which identifies the traces of it."""
    statements = (statement for statement in model.program.statements if not isinstance(statement, DataFile))
    checksum = zlib.crc32(ascii(list(map(format_statement, statements))).encode())
    for _, matrix in sorted(model.program.matrices.items()):
        checksum = zlib.crc32(ascii(matrix.labels).encode() + matrix.values.astype("<f4").tobytes(), checksum)
    for axis_data in (
        model.design.rows,
        *(dimension.axis_data for _, dimension in sorted(model.design.dimensions.items())),
    ):
        for _, array in (*sorted(axis_data.values.items()), *sorted(axis_data.codes.items())):
            mantissa, exponent = np.frexp(array)
            # The last bits of a computed column, such as log(x), differ between platforms.
            rounded = np.ldexp(np.round(mantissa * 2.0**32), exponent - 32)
            checksum = zlib.crc32(rounded.astype("<f8").tobytes(), checksum)
    return checksum


class _CorrelationTransform(CholeskyCorrTransform):  # type: ignore[misc]
    """PyMC's transform, renamed: `compute_log_likelihood` fails if a transform's name has an underscore."""

    name = "correlation"


class _ModelBuilder:
    """Adds the variables of a checked model to the `pm.Model` `target`, under unique names."""

    def __init__(self, model: CheckedModel, target: pm.Model) -> None:
        self.model = model
        self.target = target
        self.values: dict[str, Tensor] = {}
        self._used_names = set(_RESERVED_NAMES)
        names = [*model.parameters, *(derived.name for derived in model.derived)]
        self.variable_names = {name: self._allocate_name(name) for name in names}
        self._coords: dict[str, str] = {}
        self._row_dim = self._allocate_name("row")
        target.add_coord(self._row_dim, model.table.row_numbers)

    def _allocate_name(self, name: str, suffix: str = "_") -> str:
        # netCDF reads a slash as a path, and PyMC reads "::" as the prefix of a nested model.
        name = name.replace("/", "÷").replace("::", "∷")
        while name in self._used_names:
            name += suffix
        if name.endswith("__"):  # PyMC omits these from a trace, as transformed variables
            return self._allocate_name(f"{name}value", suffix)
        self._used_names.add(name)
        return name

    def _add_coord(self, name: str, labels: Iterable[Any]) -> str:
        if name not in self._coords:
            # nutpie splits the name of a dimension at a comma.
            self._coords[name] = self._allocate_name(name.replace(",", ""), "_level")
            self.target.add_coord(self._coords[name], list(labels))
        return self._coords[name]

    def _get_dims(self, dimension: str | None) -> tuple[str, ...]:
        if dimension is None:
            return ()
        return (self._add_coord(dimension, self.model.design.dimensions[dimension].labels),)

    def add_prior(self, prior: Prior, noncentered: HierarchicalPrior | None) -> str:
        """Add the variables of `prior`, and return the name of the free one."""
        parameter, names = get_centered_parameter(self.model, prior), prior.names
        lowerer = ExpressionLowerer(self.model.design.get_axis_data(parameter.dimension), self.values)
        dims, shape = self._get_dims(parameter.dimension), self.model.get_shape(parameter.name)
        if parameter.kind == "correlation":
            return self._add_correlation(prior, shape[0], dims[0])
        free_name, free_dims = self.variable_names[names[0]], dims
        if len(names) > 1:
            free_name = self._allocate_name(f"[{', '.join(names)}]")
            free_dims, shape = (*dims, self._add_coord(f"{free_name}_entry", names)), (*shape, len(names))
        elif prior.shift is not None:
            free_name = self._allocate_name(f"{free_name}_centered")
        if noncentered is not None:
            native = find_native_distribution(noncentered.get_standard_distribution(), lowerer)
            assert native is not None
            free_name = self._allocate_name(f"{free_name}_standardized")
            standardized = native[0](free_name, **native[1], shape=shape, dims=free_dims or None)
            for name, value in zip(names, noncentered.unstandardize(standardized, lowerer), strict=True):
                self.values[name] = pm.Deterministic(self.variable_names[name], value, dims=dims)
            return free_name
        inputs: list[Tensor] = []
        if not has_identical_members(prior):
            node, elements = build_elementwise_distribution(prior)
            element_lowerer = ExpressionLowerer(elements, self.values)
            inputs, (cls, options) = build_ordered_prior(node, element_lowerer, parameter, shape[0])
        elif prior.ordered or parameter.kind == "ordered":
            inputs, (cls, options) = build_ordered_prior(prior.distribution, lowerer, parameter, shape[0])
        elif prior.dependence:
            inputs, (cls, options) = build_latent_series(prior, lowerer)
        elif native := find_native_distribution(prior.distribution, lowerer):
            cls, options = native
        else:
            inputs, (cls, options) = build_custom_prior(prior.distribution, lowerer, parameter)
        variable = cls(free_name, *inputs, **options, shape=shape, dims=free_dims or None)
        for index, (name, shift) in enumerate(zip(names, get_shifts(prior), strict=True)):
            value = variable[..., index] if len(names) > 1 else variable
            if shift is not None:
                value = value - lowerer(shift)
            if value is not variable:
                value = pm.Deterministic(self.variable_names[name], value, dims=dims)
            self.values[name] = value
        return free_name

    def _add_correlation(self, prior: Prior, size: int, dim: str) -> str:
        (name,), eta = (
            prior.names,
            ExpressionLowerer(AxisData(1), self.values)(next(iter_argument_exprs(prior.distribution))),
        )
        dims = (dim, self._add_coord(f"{dim}_2", self.target.coords[dim]))
        free_name = self._allocate_name(f"{name}_cholesky")
        factor = pm.LKJCorr(free_name, n=size, eta=eta, default_transform=_CorrelationTransform(size))
        self.target.named_vars_to_dims[free_name] = dims
        pm.Deterministic(self.variable_names[name], factor @ factor.T, dims=dims)
        self.values[name] = factor
        return free_name

    def add_derived(self, derived: DerivedQuantity) -> None:
        """Add `derived` as a Deterministic."""
        axis_data = self.model.design.get_axis_data(derived.dimension)
        value = ExpressionLowerer(axis_data, self.values)(derived.expr)
        if derived.dimension is not None:
            value = pt.broadcast_to(value, (axis_data.size,))
        pm.Deterministic(self.variable_names[derived.name], value, dims=self._get_dims(derived.dimension))

    def add_likelihood(self, likelihood: Likelihood) -> tuple[str, Floats]:
        """Add the observed variable of `likelihood`, and return its name and value."""
        all_weights = compute_row_weights(likelihood, self.model.design.rows)
        likelihood, rows, weights = select_weighted_rows(likelihood, self.model.design.rows)
        lowerer, name = (
            ExpressionLowerer(rows, self.values),
            self._allocate_name(likelihood.name, "_observed"),
        )
        observed = np.column_stack([rows.values[key] for key in likelihood.outcomes])
        dims = [self._row_dim]
        if all_weights is not None and not all_weights.all():
            dims = [self._add_coord(f"{name}_row", self.model.table.row_numbers[all_weights > 0])]
        if len(likelihood.outcomes) > 1:
            dims.append(self._add_coord(f"{name}_entry", likelihood.outcomes))
        else:
            observed = observed[:, 0]
        if likelihood.dependence:
            inputs, (cls, options) = build_dependent_likelihood(self.model, likelihood, self.values)
            cls(name, *inputs, **options, observed=observed, dims=dims)
            return name, observed
        native = find_native_distribution(likelihood.distribution, lowerer)
        inputs, (cls, options) = (
            ([], native)
            if native
            else build_custom_likelihood(likelihood.distribution, lowerer, len(likelihood.outcomes))
        )
        variable = cls(name, *inputs, **options, observed=observed, dims=dims)
        if weights is not None:  # the observed variable already counts each row once
            pm.Potential(self._allocate_name(f"{name}_weights"), (weights - 1) * pm.logp(variable, observed))
        return name, observed
