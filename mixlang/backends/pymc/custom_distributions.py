"""Distributions that PyMC lacks, as a `pm.CustomDist` with mixlang's density and NumPy draws."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from mixlang.backends.numpy import (
    build_numpy_distribution,
    compute_prior_quantiles,
    draw_ordered,
)
from mixlang.backends.pytensor.elementwise import ElementwiseLowerer
from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.backends.pytensor.log_density import build_log_density, compute_ordering_log_constant
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, make_constant, mask_log_density
from mixlang.distributions.family import PyMCDistribution
from mixlang.ir.distributions import DistributionCall, DistributionNode, is_finite_bound
from mixlang.ir.expressions import AxisData, Data, Linear, Ref
from mixlang.ir.model import Parameter


class _CustomDistribution:
    """A distribution node whose expression leaves are the parameters of a `pm.CustomDist`."""

    def __init__(self, node: DistributionNode, lowerer: ExpressionLowerer) -> None:
        self.lowerer = lowerer
        self.leaves: dict[Data | Ref | Linear, Data] = {}
        self.distribution: DistributionNode = self._replace_leaves(node)

    def _replace_leaves(self, part: Any) -> Any:
        if isinstance(part, Data | Ref | Linear):
            return self.leaves.setdefault(
                part, part if isinstance(part, Data) else Data(f"#{len(self.leaves)}")
            )
        if isinstance(part, tuple):
            return tuple(map(self._replace_leaves, part))
        if isinstance(part, DistributionCall):
            return replace(part, args={key: self._replace_leaves(arg) for key, arg in part.args.items()})
        if is_dataclass(part) and not isinstance(part, type):
            return replace(
                part,
                **{field.name: self._replace_leaves(getattr(part, field.name)) for field in fields(part)},
            )
        return part

    @property
    def inputs(self) -> list[Tensor]:
        """Return the tensor of each leaf."""
        return list(map(self.lowerer, self.leaves))

    def build_logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Return the log density at `value`, with `inputs` as the leaves."""
        lowerer = ElementwiseLowerer(
            self.lowerer.axis_data, dict(zip(self.leaves.values(), inputs, strict=False))
        )
        return build_log_density(self.distribution, lowerer, [value.astype("float64")])

    def build_joint_logp(self, value: Tensor, template: Tensor, *inputs: Tensor) -> Tensor:
        """Return the same for a stack, whose entries are along the last axis of `value` and `template`."""
        lowerer = ElementwiseLowerer(
            self.lowerer.axis_data, dict(zip(self.leaves.values(), inputs, strict=True))
        )
        entries = [value[..., index] for index in range(template.type.shape[-1])]
        return build_log_density(self.distribution, lowerer, entries)

    def build_axis_data(self, inputs: tuple[Floats, ...], shape: tuple[int, ...]) -> AxisData:
        """Return `inputs`, broadcast to `shape` and flattened, as data columns."""
        pairs = zip(self.leaves.values(), inputs, strict=False)
        return AxisData(
            int(np.prod(shape)), {leaf.key: np.broadcast_to(x, shape).ravel() for leaf, x in pairs}
        )

    def draw_values(self, *inputs: Floats, rng: np.random.Generator, size: Any) -> Floats:
        """Draw an array of shape `size` from `rng`, with `inputs` as the leaves."""
        shape = np.broadcast_shapes(*map(np.shape, inputs)) if size is None else tuple(size)
        axis_data = self.build_axis_data(inputs, shape)
        with np.errstate(all="ignore"):
            values = build_numpy_distribution(self.distribution, axis_data, {}).draw(rng, (1, axis_data.size))
        return values.reshape(shape + values.shape[2:])


def build_custom_likelihood(
    node: DistributionNode, lowerer: ExpressionLowerer, outcome_count: int = 1
) -> tuple[list[Tensor], PyMCDistribution]:
    """Return the positional parameters, class and options of the `pm.CustomDist` of the likelihood `node`."""
    custom = _CustomDistribution(node, lowerer)
    if outcome_count == 1:
        return custom.inputs, (pm.CustomDist, {"logp": custom.build_logp, "random": custom.draw_values})

    def draw_stacks(template: Floats, *inputs: Floats, rng: np.random.Generator, size: Any) -> Floats:
        return custom.draw_values(*inputs, rng=rng, size=size)

    # PyMC reads the length of a stack from a parameter.
    signature = ",".join(["(k)", *["()"] * len(custom.leaves)]) + "->(k)"
    options = {"logp": custom.build_joint_logp, "random": draw_stacks, "signature": signature}
    return [make_constant(np.zeros(outcome_count)), *custom.inputs], (pm.CustomDist, options)


def build_custom_prior(
    node: DistributionNode, lowerer: ExpressionLowerer, parameter: Parameter
) -> tuple[list[Tensor], PyMCDistribution]:
    """Return the same for the prior `node` of `parameter`, with a transform to its bounds."""
    custom, (bounds, interval) = _CustomDistribution(node, lowerer), _build_bounds(parameter, lowerer)

    def build_support_point(rv: Tensor, size: Tensor, *inputs: Tensor) -> Tensor:
        if not custom.leaves and np.isfinite(median := compute_prior_quantiles(node, [0.5])[0]):
            return pt.full_like(rv, median)
        return interval.backward(pt.zeros_like(rv), *inputs) if interval else pt.zeros_like(rv)

    options = {
        "logp": custom.build_logp,
        "random": custom.draw_values,
        "support_point": build_support_point,
        "transform": interval,
    }
    return [*custom.inputs, *bounds], (pm.CustomDist, options)


def build_ordered_prior(
    node: DistributionNode, lowerer: ExpressionLowerer, parameter: Parameter, length: int
) -> tuple[list[Tensor], PyMCDistribution]:
    """Return the same for an ordered `parameter` of `length` elements.

    PyMC's ordered transform alone would leave prior draws out of order, and the density unnormalised.
    """
    custom, (bounds, interval) = _CustomDistribution(node, lowerer), _build_bounds(parameter, lowerer)
    # With only an upper bound the transform is `upper - exp(x)`, which reverses the order.
    is_descending = is_finite_bound(parameter.upper) and not is_finite_bound(parameter.lower)
    transform = transforms.Ordered(ascending=not is_descending)
    if interval:
        transform = transforms.Chain([interval, transform])

    def build_logp(value: Tensor, *inputs: Tensor) -> Tensor:
        is_increasing = pt.all(value[..., 1:] > value[..., :-1], axis=-1)
        return mask_log_density(
            is_increasing,
            custom.build_logp(value, *inputs).sum(axis=-1) + compute_ordering_log_constant(node, length),
        )

    def draw_values(*inputs: Floats, rng: np.random.Generator, size: Any) -> Floats:
        with np.errstate(all="ignore"):
            distribution = build_numpy_distribution(
                custom.distribution, custom.build_axis_data(inputs, (length,)), {}
            )
            return draw_ordered(
                node, lambda: distribution.draw(rng, (1, length)), np.full(length, np.nan)
            ).ravel()

    def build_support_point(rv: Tensor, size: Tensor, *inputs: Tensor) -> Tensor:
        return transform.backward(make_constant(np.full(length, -0.5)), *inputs)

    inputs = [pt.broadcast_to(x, (length,)) for x in (*custom.inputs, *bounds)]
    options = {
        "logp": build_logp,
        "random": draw_values,
        "support_point": build_support_point,
        "transform": transform,
    }
    return inputs, (pm.CustomDist, options | {"signature": ",".join(["(k)"] * len(inputs)) + "->(k)"})


def _build_bounds(parameter: Parameter, lowerer: ExpressionLowerer) -> tuple[list[Tensor], Any]:
    """Return the bounds of `parameter` as two extra inputs, and the transform that reads them."""
    bounds = [
        lowerer(bound) if is_finite_bound(bound) else None for bound in (parameter.lower, parameter.upper)
    ]

    def select_bounds(*inputs: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(None if bound is None else x for bound, x in zip(bounds, inputs[-2:], strict=True))

    interval = (
        None if all(bound is None for bound in bounds) else transforms.Interval(bounds_fn=select_bounds)
    )
    return [make_constant(0.0) if bound is None else bound for bound in bounds], interval
