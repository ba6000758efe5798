"""The sds, correlations and covariances of group effects and of residuals: `VarCorr`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Unpack

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.ir.distributions import (
    DistributionNode,
)
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import Expr, Ref, find_refs, is_scalar
from mixlang.ir.model import CheckedModel, GroupEffect
from mixlang.results.base import ResultMapping, TabularResult, make_text_block
from mixlang.results.estimates.effects import evaluate_scalars, get_effects_by_group
from mixlang.results.summary_table import SummaryOptions, summarize_draws
from mixlang.tables import DisplayTable

RESIDUAL = "residual__"

type Pair = tuple[str, str]
type CorrelationEntry = tuple[str, int, int]  # a correlation parameter, with a row and a column


@dataclass(frozen=True)
class VarianceComponents:
    """The expressions of one group's sds and correlations. A scale computed for each level is omitted."""

    sds: Mapping[str, Expr]
    correlations: Mapping[Pair, CorrelationEntry]

    @property
    def names(self) -> list[str]:
        """Return the labels of the sds, followed by those of the correlations."""
        return [*(f"sd({term})" for term in self.sds), *(f"cor({a},{b})" for a, b in self.correlations)]

    def evaluate_draws(self, model: CheckedModel, draws: Draws) -> Floats:
        """Return the components under `draws`, with axes (draw, element of `names`)."""
        correlation_draws = (draws[name][:, row, column] for name, row, column in self.correlations.values())
        return np.column_stack([evaluate_scalars(list(self.sds.values()), model, draws), *correlation_draws])


@dataclass(frozen=True, eq=False, repr=False)
class VarianceTables(TabularResult):
    """`sd` is indexed by term, `cor` by pair of terms, and `cov` by pair with the variances too."""

    sd: pd.DataFrame
    cor: pd.DataFrame
    cov: pd.DataFrame
    _combined: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Return the sds and correlations in one table."""
        return self._combined.copy()

    def grids(self) -> list[DisplayTable]:
        """Return the table of sds and correlations."""
        return [DisplayTable(self._combined)]


class VarCorrTables(ResultMapping[VarianceTables]):
    """The variance tables by grouping factor, with the residual ones under `RESIDUAL`."""

    def __init__(self, groups: Mapping[str, VarianceTables], is_summarized: bool) -> None:
        super().__init__(groups, "grouping factor")
        self._is_summarized = is_summarized

    def to_frame(self) -> pd.DataFrame:
        """Return every sd and correlation, indexed by group and parameter."""
        frames = {group: variances.to_frame() for group, variances in self.items()}
        if not frames:
            return pd.DataFrame()
        return pd.concat(
            frames, names=["group", "parameter"], axis="index" if self._is_summarized else "columns"
        )

    def grids(self) -> list[DisplayTable]:
        """Return one table for all groups."""
        return [
            DisplayTable(self.to_frame())
            if self
            else make_text_block("The model has no group effects or residual sd.")
        ]


def find_variance_components(model: CheckedModel) -> dict[str, VarianceComponents]:
    """Return the variance components of each grouping factor of `model`."""
    return {
        group: _find_group_components(model, effects)
        for group, effects in get_effects_by_group(model).items()
    }


def summarize_variance_components(
    model: CheckedModel, draws: Draws, **options: Unpack[SummaryOptions]
) -> VarCorrTables:
    """Summarize the `draws` of the group-level and residual variance components of `model`."""
    components_by_group = find_variance_components(model)
    if (residual := _find_residual_components(model)).names:
        components_by_group[RESIDUAL] = residual
    groups = {
        group: _build_variance_tables(components, model, draws, options)
        for group, components in components_by_group.items()
    }
    return VarCorrTables(groups, options.get("summary", True))


def _build_variance_tables(
    components: VarianceComponents, model: CheckedModel, draws: Draws, options: SummaryOptions
) -> VarianceTables:
    values = components.evaluate_draws(model, draws)
    sds, cors = values[:, : len(components.sds)], values[:, len(components.sds) :]
    sd = dict(zip(components.sds, sds.T, strict=True))
    covariances = {(term, term): column**2 for term, column in sd.items()}
    for (a, b), cor in zip(components.correlations, cors.T, strict=True):
        if a in sd and b in sd:
            covariances[a, b] = sd[a] * sd[b] * cor
    return VarianceTables(
        summarize_draws(sds, list(components.sds), **options),
        summarize_draws(cors, _build_pair_index(components.correlations), **options),
        summarize_draws(
            np.column_stack([sds[:, :0], *covariances.values()]), _build_pair_index(covariances), **options
        ),
        summarize_draws(values, components.names, **options),
    )


def _build_pair_index(pairs: Iterable[Pair]) -> pd.MultiIndex:
    return pd.MultiIndex.from_tuples(list(pairs), names=["term", "with"])


def _find_group_components(model: CheckedModel, effects: list[GroupEffect]) -> VarianceComponents:
    terms = {effect.parameter: effect.term for effect in effects}
    correlations = {
        (terms[a], terms[b]): (matrix_name, row, column)
        for prior in model.priors
        if (matrix_name := prior.distribution.correlation_name)
        for (row, a), (column, b) in combinations(enumerate(prior.names), 2)
        if a in terms and b in terms
    }
    sds = {effect.term: effect.sd for effect in effects if effect.sd is not None and is_scalar(effect.sd)}
    return VarianceComponents(sds | _find_sds_by_level(model, effects), correlations)


def _find_sds_by_level(model: CheckedModel, effects: list[GroupEffect]) -> dict[str, Expr]:
    """Return the sds of the `effects` with a prior such as `N(0, sigma[k[j]])`, under brms's labels."""
    sds: dict[str, Expr] = {}
    for effect in effects:
        if isinstance(sd := effect.sd, Ref) and sd.index in model.design_spec.index_specs:
            dimension = model.design.dimensions[str(model.parameters[sd.name].dimension)]
            for index, label in enumerate(dimension.labels):
                sds[f"{effect.term}:{dimension.name}{label}"] = Ref(sd.name, index)
    return sds


def _find_residual_components(model: CheckedModel) -> VarianceComponents:
    sds: dict[str, Expr] = {}
    correlations: dict[Pair, CorrelationEntry] = {}
    for likelihood in model.likelihoods:
        distribution = likelihood.distribution
        if matrix_name := distribution.correlation_name:
            sds |= zip(
                likelihood.outcomes,
                filter(None, (entry.scale for entry in distribution.marginals)),
                strict=True,
            )
            for (row, a), (column, b) in combinations(enumerate(likelihood.outcomes), 2):
                correlations[a, b] = (matrix_name, row, column)
        elif (sigma := _find_sigma(distribution)) is not None:
            sds[likelihood.name] = sigma
    return VarianceComponents(
        {name: sd for name, sd in sds.items() if is_scalar(sd) and find_refs(sd)}, correlations
    )


def _find_sigma(distribution: DistributionNode) -> Expr | None:
    """Return the argument that brms calls sigma: the scale about a location, in logs for a lognormal."""
    if distribution.children:
        return None if distribution.is_mixture else _find_sigma(distribution.children[0])
    is_location_scale = distribution.location is not None and distribution.scale is not None
    return distribution.scale if is_location_scale else distribution.get_argument("sd")
