"""The partition of a checked model's parameters by their role in the reparameterisation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mixlang.common.arrays import Floats, Ints, find_parent_indices
from mixlang.inference.reparameterization.bounded_effects import (
    approximate_truncated,
    approximate_unconstrained,
)
from mixlang.inference.reparameterization.level_basis import (
    compute_level_bases,
    find_block_dimension,
    is_rotation_invariant,
)
from mixlang.inference.reparameterization.loadings import find_loadings
from mixlang.inference.reparameterization.shrinkage import build_inflated_sd, build_inflation
from mixlang.ir.distributions import (
    DistributionCall,
    DistributionNode,
    GaussianProcessNode,
    MVNormalNode,
    TruncatedNode,
    iter_argument_exprs,
)
from mixlang.ir.expressions import Apply, Const, Expr, Linear, Ref, Term, find_refs, is_scalar
from mixlang.ir.model import CheckedModel, Prior, Shrinkage

MAX_COEFFICIENTS = 2000  # they are whitened by one dense matrix
MAX_DENSE_LEVELS = 50  # an unpooled vector up to this long counts among them
MAX_POOLED_SCALARS = 60
MAX_DENSE_BASIS_COLUMNS = 256  # whitened jointly, at a cubic cost for each gradient


@dataclass(frozen=True)
class LocationScalePrior:
    """Parameters under one location-scale prior. Their coordinates are the deviations from its location."""

    prior: Prior
    locations: tuple[Expr, ...]
    scales: tuple[Expr, ...]
    multipliers: tuple[Expr | None, ...]  # the `tau` of `tau * z[g[i]]`: the product is the deviation
    correlation: str | None = None
    is_bounded: bool = False  # the locations and scales are then those of the unconstrained values
    width: int | None = (
        None  # the length of a vector of basis coefficients, which count as terms of one level
    )

    process: GaussianProcessNode | None = None  # correlates the elements of such a vector
    shrinkage: Shrinkage | None = None  # its coefficients are the levels of one term, and `prior` the first's

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.shrinkage.names if self.shrinkage else self.prior.names

    @property
    def scale_dependencies(self) -> set[str]:
        exprs = (*self.scales, *filter(None, self.multipliers))
        exprs += self.process.lengths if self.process else ()
        return _find_parameter_names(exprs) | ({self.correlation} if self.correlation else set())


@dataclass(frozen=True, eq=False)
class RandomEffectBlock:
    """All effects over one dimension: a matrix of levels by terms. Pooled scalars make one level."""

    dimension: str | None
    level_count: int
    priors: tuple[LocationScalePrior, ...]
    parent: int | None = None  # the block in which this one is nested; it comes earlier
    parent_indices: Ints | None = None
    bases: tuple[Floats, ...] = ()  # for each prior: from the rows of the matrix to the levels

    @property
    def names(self) -> tuple[str, ...]:
        """The terms in reverse: factoring the precision amounts to factoring the reversed covariance."""
        return tuple(
            name for block_prior in self.priors for name in block_prior.prior.names * (block_prior.width or 1)
        )[::-1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.level_count, len(self.names)


@dataclass(frozen=True)
class SharedScaleFactor:
    """A free discrimination, which the data see only multiplied into each of these parameters.

    The products are sampled. The parameters themselves lie along a curved ridge that only priors bound.
    """

    factor: Expr
    names: frozenset[str]


@dataclass(frozen=True, eq=False)
class ParameterPartition:
    """The parameters by role. The whitening may depend on `unwhitened` and `dispersions` only."""

    unwhitened: tuple[str, ...]  # the blocks' scales, and parameters with no other role
    dispersions: tuple[str, ...] = ()  # of the likelihood, where one `residual_scale` serves every row
    coefficients: tuple[str, ...] = ()
    blocks: tuple[RandomEffectBlock, ...] = ()
    residual_scale: Expr | None = None
    multipliers: Mapping[str, Expr] = field(
        default_factory=dict
    )  # outside the blocks: the product is sampled
    unsearched: tuple[str, ...] = ()  # the first of `unwhitened`: their joint mode is degenerate

    def iter_ancestors(self, block: int) -> Iterator[tuple[int, Ints]]:
        """Yield the blocks that contain `block`, nearest first, each with the ancestor of every level."""
        current, levels = self.blocks[block], np.arange(self.blocks[block].level_count)
        while current.parent is not None and current.parent_indices is not None:
            levels = current.parent_indices[levels]
            yield current.parent, levels
            current = self.blocks[current.parent]


def count_free_coordinates(model: CheckedModel, name: str) -> int:
    """Return the number of unconstrained coordinates of the parameter `name` of `model`."""
    length, *_ = model.get_shape(name) or (1,)
    kind = model.parameters[name].kind
    return {"simplex": length - 1, "correlation": length * (length - 1) // 2}.get(kind, length)


def build_unwhitened_partition(model: CheckedModel) -> ParameterPartition:
    """Return the partition of `model` in which no parameter is whitened."""
    return ParameterPartition(tuple(name for prior in model.priors for name in prior.names))


def partition_parameters(model: CheckedModel) -> ParameterPartition:
    """Classify the parameters of `model` as unwhitened, dispersions, coefficients or blocks."""
    loadings = find_loadings(model)
    multipliers = {group.parameter: group.multiplier for group in model.group_effects} | loadings.of_factors
    candidates = [
        x for prior in model.priors if (x := _build_location_scale_prior(prior, model, multipliers))
    ]
    scalars = [block_prior for block_prior in candidates if not model.get_shape(block_prior.prior.names[0])]
    if len(scalars) > MAX_POOLED_SCALARS:
        candidates = [
            block_prior for block_prior in candidates if model.get_shape(block_prior.prior.names[0])
        ]
        candidates += (
            LocationScalePrior(
                prior, (Const(0.0),), (build_inflated_sd(shrinkage),), (None,), shrinkage=shrinkage
            )
            for prior in model.priors
            if (shrinkage := prior.shrinkage) and prior.names[0] == shrinkage.names[0]
        )
    scale_names = {name for block_prior in candidates for name in block_prior.scale_dependencies}
    is_vectorized = any(block_prior.shrinkage for block_prior in candidates)
    if shared_scale := None if is_vectorized else _find_shared_scale(model, candidates):
        candidates = [_apply_shared_scale(block_prior, shared_scale) for block_prior in candidates]
        scale_names |= _find_parameter_names([shared_scale.factor])
    hyperparameters = _add_bound_dependencies(model, scale_names)
    pooled = [
        block_prior for block_prior in candidates if hyperparameters.isdisjoint(block_prior.parameter_names)
    ]
    in_blocks = {name for block_prior in pooled for name in block_prior.parameter_names}
    degenerate = _find_centered_hyperparameters(model, in_blocks)
    hyperparameters |= degenerate
    scale, dispersion_names = _find_residual_scale(model, in_blocks)
    if in_blocks:
        # A monotonic simplex is coupled to the blocks in proportion to its slope, so no fixed coupling fits.
        dispersion_names |= {
            name for name in model.basis_coefficients if model.parameters[name].kind == "simplex"
        }
    unwhitened: list[str] = []
    dispersions: list[str] = []
    coefficients: list[str] = []
    remaining_count = MAX_COEFFICIENTS
    for prior in model.priors:
        if not in_blocks.isdisjoint(prior.names):
            continue
        size = sum(count_free_coordinates(model, name) for name in prior.names)
        if size > remaining_count or not hyperparameters.isdisjoint(prior.names):
            unwhitened += prior.names
        else:
            (coefficients if dispersion_names.isdisjoint(prior.names) else dispersions).extend(prior.names)
            remaining_count -= size
    blocks = _link_nested_blocks(model, _build_blocks(model, pooled))
    unwhitened.sort(key=lambda name: name not in degenerate)
    unsearched = tuple(name for name in unwhitened if name in degenerate)
    products = (
        dict.fromkeys(shared_scale.names, shared_scale.factor) if shared_scale else loadings.of_loadings
    )
    return ParameterPartition(
        tuple(unwhitened), tuple(dispersions), tuple(coefficients), blocks, scale, products, unsearched
    )


def _find_centered_hyperparameters(model: CheckedModel, in_blocks: set[str]) -> set[str]:
    """Return the scales of the hierarchical priors outside `in_blocks`, with the names that share a prior.

    The joint density grows without bound as such a scale goes to 0, so no optimiser may move it.
    """
    scales = {
        ref.name
        for prior in model.priors
        if in_blocks.isdisjoint(prior.names) and not _is_positive_scalar(model, prior)
        for ref in find_refs(*iter_argument_exprs(prior.distribution))
        if model.parameters[ref.name].lower and ref.name not in in_blocks
    }
    return {name for prior in model.priors if scales.intersection(prior.names) for name in prior.names}


def _is_positive_scalar(model: CheckedModel, prior: Prior) -> bool:
    """Return whether `prior` only scales a positive scalar, whose log then has a bounded density."""
    base, parameter = prior.distribution.untruncated, model.parameters[prior.names[0]]
    others = [expr for expr in iter_argument_exprs(prior.distribution) if expr is not base.scale]
    is_positive = parameter.dimension is None and parameter.lower == Const(0.0)
    return is_positive and base.location in (None, Const(0.0)) and not find_refs(*others)


def _find_parameter_names(exprs: Iterable[Expr]) -> set[str]:
    return {ref.name for ref in find_refs(*exprs)}


def _add_bound_dependencies(model: CheckedModel, names: Iterable[str]) -> set[str]:
    """Return `names` and the parameters of `model` that their bounds depend on, transitively."""
    result, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in result:
            result.add(name)
            parameter = model.parameters[name]
            pending += _find_parameter_names(filter(None, (parameter.lower, parameter.upper)))
    return result


def _get_location_and_scale(distribution: DistributionNode) -> tuple[Expr, Expr] | None:
    location, scale = distribution.location, distribution.scale
    if (spec := distribution.family_spec) and spec.log_location_scale:
        location, scale = map(distribution.get_argument, spec.log_location_scale)
    return None if location is None or scale is None else (location, scale)


def _build_location_scale_prior(
    prior: Prior, model: CheckedModel, multiplier_by_name: Mapping[str, Expr | None]
) -> LocationScalePrior | None:
    """Return `prior` as the prior of a block's terms, if it is hierarchical or its vector is long."""
    distribution, parameter = prior.distribution, model.parameters[prior.names[0]]
    if prior.ordered or prior.shift is not None or parameter.kind != "free":
        return None
    multipliers = tuple(multiplier_by_name.get(name) for name in prior.names)
    if prior.shrinkage:
        multipliers = (build_inflation(prior.shrinkage, prior.names[0]),)
    if isinstance(distribution, MVNormalNode):
        block_prior = LocationScalePrior(
            prior, distribution.mean, distribution.sds, multipliers, distribution.correlation
        )
    elif isinstance(distribution, GaussianProcessNode):
        return LocationScalePrior(prior, (Const(0.0),), (distribution.sd,), multipliers, process=distribution)
    elif parameter.lower or parameter.upper:
        pair = approximate_unconstrained(distribution)
        if isinstance(distribution, TruncatedNode):
            pair = approximate_unconstrained(distribution.base) or (
                (base := _get_location_and_scale(distribution.base))
                and approximate_truncated(*base, parameter)
            )
        if pair is None or find_refs(*filter(None, (parameter.lower, parameter.upper))):
            return None
        block_prior = LocationScalePrior(prior, pair[:1], pair[1:], (None,), None, is_bounded=True)
    elif pair := _get_location_and_scale(distribution):
        if prior.dependence:  # the diagonal of the precision; the marginal sd would make phi = 1 a mode
            pair = pair[0], prior.dependence.build_conditional_sd(pair[1])
        block_prior = LocationScalePrior(prior, pair[:1], pair[1:], multipliers)
    else:
        return None
    is_long = count_free_coordinates(model, parameter.name) > MAX_DENSE_LEVELS
    has_free_location = parameter.dimension is not None and bool(find_refs(*block_prior.locations))
    return block_prior if block_prior.scale_dependencies or has_free_location or is_long else None


def _find_residual_scale(model: CheckedModel, in_blocks: set[str]) -> tuple[Expr | None, set[str]]:
    """Return the only likelihood's scale, if it is one unknown, and its non-location parameters."""
    distribution = model.likelihoods[0].distribution
    pair = _get_location_and_scale(distribution)
    if pair is None or model.likelihoods[1:] or not is_scalar(pair[1]) or not find_refs(pair[1]):
        return None, set()
    dispersion_names = _add_bound_dependencies(
        model,
        _find_parameter_names(expr for expr in iter_argument_exprs(distribution) if expr is not pair[0]),
    )
    if dispersion_names & (in_blocks | _find_parameter_names(pair[:1])):
        return None, set()
    return pair[1], dispersion_names


def _find_shared_scale(
    model: CheckedModel, candidates: Sequence[LocationScalePrior]
) -> SharedScaleFactor | None:
    distribution = model.likelihoods[0].distribution
    if not isinstance(distribution, DistributionCall) or not (
        factor := _find_free_factor(distribution.args.get("disc"))
    ):
        return None
    names = _find_parameter_names(
        iter_argument_exprs(
            replace(distribution, args={key: distribution.args[key] for key in ("eta", "theta")})
        )
    )
    for block_prior in reversed(candidates):
        for name, location, scale in zip(
            block_prior.prior.names, block_prior.locations, block_prior.scales, strict=True
        ):
            names |= _find_parameter_names([location, scale]) if name in names else set()
    unbounded = {
        name
        for prior in model.priors
        for name in prior.names
        if {model.parameters[name].lower, model.parameters[name].upper} <= {None, Const(0.0)}
        and not prior.ordered
    }
    bounded = {block_prior.prior.names[0] for block_prior in candidates if block_prior.is_bounded}
    return SharedScaleFactor(
        factor,
        frozenset(
            (names & unbounded) - bounded - _add_bound_dependencies(model, _find_parameter_names([factor]))
        ),
    )


def _find_free_factor(expr: object) -> Expr | None:
    """Return an unknown that multiplies the positive expression `expr` in every row."""
    match expr:
        case Ref(_, None) | Apply("exp", (Ref(_, None),)):
            return expr
        case Apply("exp", (Linear(terms),)):
            return next((Apply("exp", (t.ref,)) for t in terms if t == Term(Ref(t.ref.name))), None)
    return None


def _apply_shared_scale(
    block_prior: LocationScalePrior, shared_scale: SharedScaleFactor
) -> LocationScalePrior:
    multipliers = tuple(
        Apply("*", (multiplier or Const(1.0), shared_scale.factor))
        if name in shared_scale.names
        else multiplier
        for name, multiplier in zip(block_prior.prior.names, block_prior.multipliers, strict=True)
    )
    return replace(block_prior, multipliers=multipliers)


def _build_blocks(model: CheckedModel, pooled: Sequence[LocationScalePrior]) -> list[RandomEffectBlock]:
    by_dimension: dict[str | None, list[LocationScalePrior]] = {}
    # The columns of a smooth are orthogonal, so its coefficients act like levels. Those of a process are not.
    processes = {
        name for function in model.functions if function.role == "gp" for name in function.coefficients
    }
    remaining_count = MAX_DENSE_BASIS_COLUMNS
    for block_prior in pooled:
        name, dimension = block_prior.prior.names[0], find_block_dimension(model, block_prior.prior)
        if block_prior.shrinkage:
            dimension = block_prior.shrinkage.dimension
        if name in processes and (
            (width := model.get_shape(name)[0]) <= remaining_count or block_prior.process
        ):
            block_prior, dimension = replace(block_prior, width=width), None
            remaining_count -= width
        by_dimension.setdefault(dimension, []).append(block_prior)
    blocks = (
        block
        for dimension, members in by_dimension.items()
        for block in _split_by_covariance(model, dimension, members)
    )
    return sorted(blocks, key=lambda block: block.level_count)


def _split_by_covariance(
    model: CheckedModel, dimension: str | None, members: Sequence[LocationScalePrior]
) -> Iterator[RandomEffectBlock]:
    """Yield a block for each covariance among `members`; rotation invariant ones join the first."""
    first = next((member.prior.covariance for member in members if member.prior.covariance), None)
    by_covariance: dict[object, list[LocationScalePrior]] = {}
    for member in members:
        key = first if is_rotation_invariant(member.prior) else member.prior.covariance
        by_covariance.setdefault(key, []).append(member)
    level_count = model.design.get_axis_data(dimension).size
    for covariance, group in by_covariance.items():
        bases = compute_level_bases(model, [member.prior for member in group]) if covariance else ()
        yield RandomEffectBlock(dimension, level_count, tuple(group), bases=tuple(bases))


def _find_row_levels(model: CheckedModel) -> Mapping[str | None, Ints]:
    """Return each row's level in each dimension of `model` that it indexes, directly or through a prior."""
    result: dict[str | None, Ints] = {}

    def record_levels(distribution: DistributionNode, codes: Mapping[str, Ints], rows: Ints | slice) -> None:
        for ref in find_refs(*iter_argument_exprs(distribution)):
            if isinstance(ref.index, str):
                result.setdefault(model.parameters[ref.name].dimension, codes[ref.index][rows])

    for likelihood in model.likelihoods:
        record_levels(likelihood.distribution, model.design.rows.codes, slice(None))
    for prior in reversed(model.priors):
        if (dimension := model.parameters[prior.names[0]].dimension) in result:
            record_levels(prior.distribution, model.design.get_axis_data(dimension).codes, result[dimension])
    return result


def _link_nested_blocks(
    model: CheckedModel, blocks: list[RandomEffectBlock]
) -> tuple[RandomEffectBlock, ...]:
    """Link each of `blocks` to the finest one that contains it and has no other child."""
    rows = _find_row_levels(model)
    linkable = [k for k, block in enumerate(blocks) if block.dimension in rows and not block.bases]
    childless = set(linkable)
    for child in reversed(linkable):
        inner = rows[blocks[child].dimension]
        for parent in sorted((k for k in childless if k < child), reverse=True):
            outer = rows[blocks[parent].dimension]
            if (parent_indices := find_parent_indices(inner, outer, blocks[child].level_count)) is not None:
                blocks[child] = replace(blocks[child], parent=parent, parent_indices=parent_indices)
                childless.remove(parent)
                break
    return tuple(blocks)
