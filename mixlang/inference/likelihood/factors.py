"""Grouping factors: their columns, and the map from parameters to each one's covariance factor.

A level's deviations are `whitening @ T @ u` with `u` standard normal. `whitening` makes correlated columns
orthonormal, so `T` does not depend on the units of a predictor. `T` is lower triangular and linear in the
covariance parameters, which have no bounds: a singular covariance is an ordinary stationary point.

Each vector of a smooth's penalised coefficients is a factor with one level, whose terms are the basis columns
and whose `T` is a multiple of the identity.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.inference.likelihood.inversion import find_unknown
from mixlang.inference.likelihood.terms import (
    GroupColumn,
    PredictorColumns,
    compute_qr_triangle,
    list_smooth_effects,
    reject_model,
)
from mixlang.ir.distributions import DistributionCall, MVNormalNode
from mixlang.ir.expressions import Expr, Ref, is_scalar
from mixlang.ir.model import CheckedModel, GroupEffect, Prior

_COLLINEARITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class CovarianceBlock:
    """The adjacent `columns` of a factor that one prior covers. In a smooth, the first one represents all."""

    columns: slice
    effects: tuple[GroupEffect, ...]
    sds: tuple[Expr, ...]
    sd_parameters: tuple[Ref, ...]
    correlation: str | None


@dataclass(frozen=True, eq=False)
class GroupFactor:
    name: str
    codes: Ints
    level_count: int
    blocks: tuple[CovarianceBlock, ...]
    values: Floats  # (predictors with group effects, terms, rows), whitened
    whitening: Floats  # (terms, terms)
    basis: Floats  # (covariance parameters of all factors, terms, terms): T is their weighted sum

    @property
    def term_count(self) -> int:
        return len(self.whitening)

    @property
    def is_smooth(self) -> bool:
        return self.level_count == 1

    def pool_terms(self, values: Floats) -> Floats:
        """Return `values`, which has one element per term, averaged over the terms if this is a smooth."""
        return np.full(len(values), values.mean()) if self.is_smooth else values

    def build_root(self, theta: Floats) -> Floats:
        """Return the factor T at the covariance parameters `theta`."""
        return (theta @ self.basis.reshape(len(theta), -1)).reshape(self.whitening.shape)


def build_factors(model: CheckedModel, expanded: Sequence[PredictorColumns]) -> tuple[GroupFactor, ...]:
    """Return the factors of the predictors `expanded` in descending order of size, and then the smooths."""
    predictors, row_count = [each.groups for each in expanded], model.design.rows.size
    effects = {effect.parameter: effect for effect in model.group_effects}
    members: list[tuple[Ints, list[Prior]]] = []
    for prior in (prior for prior in model.priors if prior.names[0] in effects):
        codes = _get_codes(model, prior, predictors)
        for other_codes, priors in members:
            same_group = effects[priors[0].names[0]].group == effects[prior.names[0]].group
            if same_group and np.array_equal(codes, other_codes):
                priors.append(prior)
                break
        else:
            members.append((codes, [prior]))
    members.sort(key=lambda member: -sum(len(p.names) * model.get_shape(p.names[0])[0] for p in member[1]))
    blocks = [_build_blocks(model, priors, effects) for _, priors in members]
    smooths = {effect.parameter: effect for effect in list_smooth_effects(model)}
    priors_by_name = {prior.names[0]: prior for prior in model.priors}
    smooth_blocks = [_build_blocks(model, [priors_by_name[name]], smooths) for name in smooths]
    _validate_shared_parameters(model, [block for each in (*blocks, *smooth_blocks) for block in each])
    columns = [_whiten_columns(factor_blocks, predictors, row_count) for factor_blocks in blocks]
    columns += [_scale_basis_columns(model, name, expanded) for name in smooths]
    levels = [(codes, _count_levels(model, effects[priors[0].names[0]])) for codes, priors in members]
    levels += [(np.zeros(row_count, np.int64), 1) for _ in smooths]
    blocks += smooth_blocks
    bases = _build_bases(blocks, [whitening for _, whitening in columns])
    return tuple(
        GroupFactor(factor_blocks[0].effects[0].group, *factor_levels, factor_blocks, *factor_columns, basis)
        for factor_levels, factor_blocks, factor_columns, basis in zip(
            levels, blocks, columns, bases, strict=True
        )
    )


def _count_levels(model: CheckedModel, effect: GroupEffect) -> int:
    if (level_count := model.get_shape(effect.parameter)[0]) < 2:
        message = f"The grouping factor `{effect.group}` has 1 level, and a variance needs at least 2."
        raise MixlangError(message, model.likelihoods[0].span, f"remove `{effect.parameter}`")
    return level_count


def _scale_basis_columns(
    model: CheckedModel, vector: str, predictors: Sequence[PredictorColumns]
) -> tuple[Floats, Floats]:
    """Return the columns of the penalised coefficients `vector` with mean square 1, and their whitening."""
    refs, zeros = (
        [Ref(vector, index) for index in range(model.get_shape(vector)[0])],
        np.zeros(model.design.rows.size),
    )
    values = np.array([[each.penalized.get(ref, zeros) for ref in refs] for each in predictors])
    if not (norm := np.sqrt(np.vdot(values, values) / values[0].size)):
        raise MixlangError(f"The columns of the smooth `{vector}` are all zeros.", fix="remove the smooth")
    return values / norm, np.eye(len(refs)) / norm


def _get_codes(model: CheckedModel, prior: Prior, predictors: Sequence[Mapping[str, GroupColumn]]) -> Ints:
    for name in prior.names:
        if not any(name in columns for columns in predictors):
            reject_model(model, f"the group effect `{name}` outside a linear predictor", name)
    first, *others = (
        columns[name].codes for columns in predictors for name in prior.names if name in columns
    )
    if not all(np.array_equal(first, codes) for codes in others):
        reject_model(model, f"several levels of the group effect `{prior.names[0]}` in one row")
    return first


def _build_blocks(
    model: CheckedModel, priors: Sequence[Prior], effects: Mapping[str, GroupEffect]
) -> tuple[CovarianceBlock, ...]:
    blocks, start = [], 0
    for prior in priors:
        distribution, name = prior.distribution, prior.names[0]
        correlation = distribution.correlation if isinstance(distribution, MVNormalNode) else None
        if not correlation and not (isinstance(distribution, DistributionCall) and distribution.is_normal):
            reject_model(model, f"the group effect `{name}`, whose distribution is not normal", name)
        members = tuple(effects[name] for name in prior.names)
        sds, parameters = [], []
        for effect in members:
            parameter = effect.sd and is_scalar(effect.sd) and find_unknown(effect.sd)
            if not effect.sd or not parameter:
                feature = f"the group effect `{effect.parameter}`, whose sd is not one free parameter"
                reject_model(model, feature, name)
            sds.append(effect.sd)
            parameters.append(parameter)
        columns = slice(start, start := start + len(members))
        blocks.append(CovarianceBlock(columns, members, tuple(sds), tuple(parameters), correlation))
    return tuple(blocks)


def _validate_shared_parameters(model: CheckedModel, blocks: Sequence[CovarianceBlock]) -> None:
    """Allow a parameter in several `blocks` only as the common sd of independent effects."""
    counts = Counter(ref for block in blocks for ref in block.sd_parameters)
    counts.update(Ref(block.correlation) for block in blocks if block.correlation)
    sds: dict[Ref, Expr] = {}
    for block in blocks:
        ref, sd = block.sd_parameters[0], block.sds[0]
        exclusive = (*block.sd_parameters, Ref(block.correlation)) if block.correlation else ()
        shared = [other for other in exclusive if counts[other] > 1]
        if shared or sds.setdefault(ref, sd) != sd:
            name = (shared[0] if shared else ref).name
            reject_model(model, f"`{name}` in more than one entry of the group covariances", name)


def _whiten_columns(
    blocks: Sequence[CovarianceBlock], predictors: Sequence[Mapping[str, GroupColumn]], row_count: int
) -> tuple[Floats, Floats]:
    names = [effect.parameter for block in blocks for effect in block.effects]
    zeros = np.zeros(row_count)
    values = np.array(
        [[each[name].values if name in each else zeros for name in names] for each in predictors]
    )
    norms = np.sqrt(np.einsum("rkn,rkn->k", values, values) / row_count)
    if not norms.all():
        name = names[int(norms.argmin())]
        raise MixlangError(f"The column of the group effect `{name}` is all zeros.", fix=f"remove `{name}`")
    whitening = np.diag(1 / norms)
    for columns in (block.columns for block in blocks if block.correlation):
        stacked: Floats = np.hstack(list(values[:, columns])).T / norms[columns]
        triangle = compute_qr_triangle(stacked) / row_count**0.5
        if len(triangle) == triangle.shape[1] and np.abs(triangle.diagonal()).min() > _COLLINEARITY_TOLERANCE:
            whitening[columns, columns] = whitening[columns, columns] @ np.linalg.inv(triangle)
    return whitening.T @ values, whitening


def _build_bases(blocks: Sequence[Sequence[CovarianceBlock]], whitenings: Sequence[Floats]) -> list[Floats]:
    indices: dict[object, int] = {}
    units: dict[Ref, float] = {}
    entries = []
    for factor_index, (factor_blocks, whitening) in enumerate(zip(blocks, whitenings, strict=True)):
        for block in factor_blocks:
            start, ref = block.columns.start, block.sd_parameters[0]
            unit = whitening[start, start]
            weight = units.setdefault(ref, unit) / unit
            for row in range(start, block.columns.stop):
                for column in range(start, row + 1):
                    index = indices.setdefault((ref, row - start, column - start), len(indices))
                    entries.append((factor_index, (index, row, column), weight))
        for term in range(block.columns.stop, len(whitening)):  # the other columns of a smooth
            entries.append((factor_index, (index, term, term), weight))
    bases = [np.zeros((len(indices), *whitening.shape)) for whitening in whitenings]
    for factor_index, position, weight in entries:
        bases[factor_index][position] = weight
    return bases
