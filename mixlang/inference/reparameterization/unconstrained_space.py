"""Unconstrained coordinates, with group effects as deviations from their locations."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt

from mixlang.backends.composites.gaussian_process import build_correlation_factor
from mixlang.backends.pytensor.expressions import ExpressionLowerer, lower_expression
from mixlang.backends.pytensor.log_density import build_log_density, build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, make_constant, sum_tensors
from mixlang.inference.reparameterization.constraints import (
    constrain_correlation,
    constrain_interval,
    constrain_ordered,
    constrain_simplex,
    constrain_symmetric_simplex,
)
from mixlang.inference.reparameterization.level_basis import get_component_name
from mixlang.inference.reparameterization.partition import (
    LocationScalePrior,
    ParameterPartition,
    RandomEffectBlock,
    count_free_coordinates,
)
from mixlang.inference.reparameterization.shrinkage import build_inflated_sd, build_inflation
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.expressions import Const, Expr
from mixlang.ir.model import CheckedModel, Prior, Shrinkage
from mixlang.ir.ordered_members import get_shifts


class UnconstrainedSpace(Mapping[str, Tensor]):
    """Each parameter's value as a function of `inputs`, which are concatenated in a flat point.

    The inputs are `outer` (the unwhitened parameters, then the dispersions), `coefficients`, and a matrix
    for each block.
    """

    def __init__(self, model: CheckedModel, partition: ParameterPartition) -> None:
        self.model, self.partition = model, partition
        self.slices: dict[str, slice] = {}  # in the flat point, of the parameters outside the blocks
        self._size = 0
        self.unwhitened_slice = self._allocate_parameters(partition.unwhitened)
        self.first_searched_index = sum(count_free_coordinates(model, name) for name in partition.unsearched)
        self.dispersion_slice = self._allocate_parameters(partition.dispersions)
        self.outer = pt.tensor("outer", shape=(self._size,))
        self.coefficient_slice = self._allocate_parameters(partition.coefficients)
        self.coefficients = pt.tensor("coefficients", shape=(self._size - self.dispersion_slice.stop,))
        self.blocks = [pt.tensor(shape=block.shape) for block in partition.blocks]
        self.block_slices = [
            self._allocate_slice(block.level_count * len(block.names)) for block in partition.blocks
        ]
        self.deviation_slice = slice(self.coefficient_slice.stop, self._size)
        self._values: dict[str, Tensor] = {}
        self._jacobians: list[tuple[str, Tensor]] = []
        self._priors = {name: prior for prior in model.priors for name in prior.names}
        self._terms = {
            name: (matrix, block.names.index(name), block_prior, position)
            for block, matrix in zip(partition.blocks, self.blocks, strict=True)
            for block_prior in block.priors
            for position, name in enumerate(block_prior.prior.names)
        }
        self._shrunk_vectors = {
            block_prior.shrinkage: matrix[:, 0]
            for block, matrix in zip(partition.blocks, self.blocks, strict=True)
            for block_prior in block.priors
            if block_prior.shrinkage
        }
        for shrinkage, vector in self._shrunk_vectors.items():
            self._values |= {name: vector[index] for index, name in enumerate(shrinkage.names)}
        self._bases = {
            name: basis
            for block in partition.blocks
            for block_prior, basis in zip(block.priors, block.bases, strict=False)
            for name in block_prior.prior.names
        }
        self._independent_values: dict[str, Tensor] = {}  # of each name in `_bases`, before its basis

    def build_component_bases(self) -> dict[str, Floats]:
        """Return the basis of each vector that is its basis times its components, which become keys."""
        bases = {}
        for name, basis in self._bases.items():
            _, _, block_prior, position = self._terms[name]
            if block_prior.locations[position] == Const(0.0) and not block_prior.is_bounded:
                self.__getitem__(name)
                bases[name], self._values[get_component_name(name)] = basis, self._independent_values[name]
        return bases

    def _allocate_slice(self, count: int) -> slice:
        self._size += count
        return slice(self._size - count, self._size)

    def _allocate_parameters(self, names: Sequence[str]) -> slice:
        start = self._size
        self.slices |= {
            name: self._allocate_slice(count_free_coordinates(self.model, name)) for name in names
        }
        return slice(start, self._size)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.outer, self.coefficients, *self.blocks]

    @property
    def size(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return iter(self.model.parameters)

    def __len__(self) -> int:
        return len(self.model.parameters)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._values:
            if (shrinkage := self._priors[name].shrinkage) and shrinkage in self._shrunk_vectors:
                self._set_shrunk_coefficients(shrinkage)
            elif name in self._terms:
                self._set_effect(name, *self._terms[name])
            else:
                self._set_constrained(name)
                if multiplier := self.partition.multipliers.get(name):
                    self._divide_value(name, multiplier)
        return self._values[name]

    def evaluate_at(self, point: Floats, outputs: Sequence[Tensor]) -> list[Floats]:
        """Evaluate `outputs` at the flat `point`, without compiling."""
        parts = [slice(self.dispersion_slice.stop), self.coefficient_slice, *self.block_slices]
        pairs = zip(self.inputs, parts, strict=True)
        return evaluate_tensors(
            outputs, {tensor: point[part].reshape(tensor.type.shape) for tensor, part in pairs}
        )

    @cached_property
    def block_log_prior(self) -> Tensor:
        densities = [
            self._build_log_prior([prior for prior in self._priors_to_lower if prior.names[0] in self._terms])
        ]
        for shrinkage, vector in self._shrunk_vectors.items():
            lowerer = ExpressionLowerer(self.model.design.get_axis_data(shrinkage.dimension), self)
            normal = DistributionCall("Normal", {"mu": Const(0.0), "sd": build_inflated_sd(shrinkage)})
            densities.append(build_log_density(normal, lowerer, [vector]).sum())
        return sum_tensors(densities)

    @property
    def _priors_to_lower(self) -> list[Prior]:
        return [prior for prior in self.model.priors if prior.shrinkage not in self._shrunk_vectors]

    @cached_property
    def non_block_log_prior(self) -> Tensor:
        return self._build_log_prior(
            [prior for prior in self._priors_to_lower if prior.names[0] not in self._terms]
        )

    def _build_log_prior(self, priors: Sequence[Prior]) -> Tensor:
        densities = [build_log_prior([p for p in priors if p.names[0] not in self._bases], self.model, self)]
        densities += (self._build_component_density(p) for p in priors if p.names[0] in self._bases)
        names = {name for prior in priors for name in prior.names}
        return sum_tensors([*densities, *(jacobian for name, jacobian in self._jacobians if name in names)])

    def _build_component_density(self, prior: Prior) -> Tensor:
        """Build the density of `prior` times its basis's Jacobian: that of the independent components."""
        for name in prior.names:
            self.__getitem__(name)
        values = ChainMap({name: self._independent_values[name] for name in prior.names}, cast(Any, self))
        return build_log_prior([replace(prior, covariance=None)], self.model, values)

    def build_prior_precision(self, block: RandomEffectBlock) -> Tensor:
        """Build the prior precision of the deviations of `block`: one matrix, or one for each level."""
        scales = [
            self._lower_along(
                self.model.parameters[block_prior.prior.names[0]].dimension or block.dimension, scale
            )
            * (1 if factor is None else self._lower_along(None, factor))
            for block_prior in block.priors
            for scale, factor in zip(block_prior.scales, block_prior.multipliers, strict=True)
        ]
        if any(block_prior.width for block_prior in block.priors):
            widths = (block_prior.width or 1 for block_prior in block.priors for _ in block_prior.scales)
            pairs = zip(scales, widths, strict=True)
            inverse_scales = pt.concatenate([make_constant(np.ones(width)) / scale for scale, width in pairs])
        else:
            if any(scale.ndim for scale in scales):
                scales = [scale * make_constant(np.ones(block.level_count)) for scale in scales]
            inverse_scales = 1 / pt.stack(scales, axis=-1)
        inverse, start = make_constant(np.eye(block.shape[1])), 0
        for block_prior in block.priors:
            part = slice(start, start := start + (block_prior.width or len(block_prior.scales)))
            if (factor := self._build_correlation_factor(block_prior)) is not None:
                identity = make_constant(np.eye(part.stop - part.start))
                root = pt.linalg.solve_triangular(factor, identity, lower=True)
                inverse = pt.set_subtensor(inverse[part, part], root.T @ root)
        return (inverse * inverse_scales[..., None] * inverse_scales[..., None, :])[..., ::-1, ::-1]

    def _build_correlation_factor(self, block_prior: LocationScalePrior) -> Tensor | None:
        if block_prior.process is None:
            return self[block_prior.correlation] if block_prior.correlation else None
        axis_data = self.model.design.get_axis_data(
            self.model.parameters[block_prior.prior.names[0]].dimension
        )
        return build_correlation_factor(block_prior.process, ExpressionLowerer(axis_data, self))

    def _lower_along(self, dimension: str | None, expr: Expr) -> Tensor:
        return lower_expression(expr, self.model.design.get_axis_data(dimension), self)

    def _set_value(self, name: str, value: Tensor, jacobian: Tensor | None) -> None:
        self._values[name] = value
        if jacobian is not None:
            self._jacobians.append((name, jacobian))

    def _set_effect(
        self, name: str, matrix: Tensor, column: int, block_prior: LocationScalePrior, position: int
    ) -> None:
        dimension = self.model.parameters[name].dimension
        if block_prior.width:
            self._values[name] = matrix[0, column : column + block_prior.width][::-1]
        else:
            self._values[name] = matrix[0 if dimension is None else slice(None), column]
        if (multiplier := block_prior.multipliers[position]) is not None:
            self._divide_value(name, multiplier)
        location = self._lower_along(dimension, block_prior.locations[position])
        deviation = self._values[name]
        if name in self._bases:
            self._independent_values[name] = location + deviation
            deviation = pt.dot(make_constant(self._bases[name]), deviation)
        value = location + deviation
        self._set_value(name, *constrain_interval(value, *self._build_bounds(name)))

    def _set_shrunk_coefficients(self, shrinkage: Shrinkage) -> None:
        """Set the coefficients of `shrinkage`. The density is that of the inflated ones, with no Jacobian."""
        vector = self._shrunk_vectors[shrinkage]
        if inflation := build_inflation(shrinkage):
            vector = vector / self._lower_along(shrinkage.dimension, inflation)
        self._values |= {name: vector[index] for index, name in enumerate(shrinkage.names)}

    def _build_bounds(self, name: str) -> tuple[Tensor | None, Tensor | None]:
        parameter = self.model.parameters[name]
        lower, upper = (
            b and self._lower_along(parameter.dimension, b) for b in (parameter.lower, parameter.upper)
        )
        return lower, upper

    def _divide_value(self, name: str, divisor: Expr) -> None:
        factor = self._lower_along(None, divisor)
        self._set_value(
            name,
            self._values[name] / factor,
            -count_free_coordinates(self.model, name) * pt.log(pt.abs(factor)),
        )

    def _get_unconstrained(self, name: str) -> Tensor:
        part, outer_size = self.slices[name], self.dispersion_slice.stop
        source, offset = (self.outer, 0) if part.stop <= outer_size else (self.coefficients, outer_size)
        return source[
            slice(part.start - offset, part.stop - offset)
            if self.model.get_shape(name)
            else part.start - offset
        ]

    def _set_constrained(self, name: str) -> None:
        parameter, prior = self.model.parameters[name], self._priors[name]
        if parameter.kind == "correlation":
            self._set_value(
                name, *constrain_correlation(self._get_unconstrained(name), self.model.get_shape(name)[0])
            )
            return
        if parameter.kind == "simplex":
            raw, (size,) = self._get_unconstrained(name), self.model.get_shape(name)
            is_shrinkage = any(
                p.shrinkage and p.shrinkage.dimension == parameter.dimension for p in self.model.priors
            )
            self._set_value(
                name, *(constrain_symmetric_simplex(raw, size) if is_shrinkage else constrain_simplex(raw))
            )
            return
        lower_bound, upper_bound = self._build_bounds(name)
        if prior.ordered:
            values, jacobian = constrain_ordered(
                [*map(self._get_unconstrained, prior.names)], lower_bound, upper_bound
            )
            for member, value, shift in zip(prior.names, values, get_shifts(prior), strict=True):
                self._values[member] = value if shift is None else value - self._lower_along(None, shift)
            self._jacobians.append((name, jacobian))
        elif parameter.kind == "ordered":
            raw_values = [
                self._get_unconstrained(name)[k] for k in range(count_free_coordinates(self.model, name))
            ]
            values, jacobian = constrain_ordered(raw_values, lower_bound, upper_bound)
            self._set_value(name, pt.stack(values), jacobian)
        else:
            self._set_value(
                name, *constrain_interval(self._get_unconstrained(name), lower_bound, upper_bound)
            )
