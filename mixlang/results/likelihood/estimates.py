"""The tables of a likelihood fit's parameters: `fixef`, `ranef`, `coef`, `VarCorr` and `parameters`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.inference.likelihood.parameters import get_element
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel, GroupEffect
from mixlang.results.estimates.effects import (
    GroupTables,
    TermTables,
    compute_level_draws,
    evaluate_scalars,
    get_effects_by_group,
)
from mixlang.results.estimates.variance_components import (
    VarCorrTables,
    VarianceTables,
    summarize_variance_components,
)
from mixlang.results.likelihood.delta_method import DeltaMethod
from mixlang.results.variables import get_level_labels, get_scalar_names, get_variable


def build_population_table(delta: DeltaMethod, level: float) -> pd.DataFrame:
    """Return the population effects under `delta`, with Wald tests and intervals of coverage `level`."""
    effects = delta.model.population_effects
    values = evaluate_scalars([effect.ref for effect in effects], delta.model, delta.draws)
    return delta.summarize_values(values, [effect.label for effect in effects], level, include_tests=True)


def build_mode_tables(model: CheckedModel, estimate: LikelihoodEstimate) -> GroupTables:
    """Return the conditional modes and conditional sds in `estimate`, by group and term of `model`."""
    modes, sds = estimate.conditional_modes, estimate.conditional_sds
    return _build_group_tables(
        model, lambda effect: {"Estimate": modes[effect.parameter], "Est.Error": sds[effect.parameter]}
    )


def build_coefficient_tables(model: CheckedModel, estimate: LikelihoodEstimate) -> GroupTables:
    """Return each conditional mode in `estimate` plus its population effect, by group and term of `model`."""
    draws = {name: value[None] for name, value in estimate.values.items()}
    return _build_group_tables(
        model, lambda effect: {"Estimate": compute_level_draws(model, draws, effect, "coef")[0]}
    )


def _build_group_tables(
    model: CheckedModel, get_columns: Callable[[GroupEffect], dict[str, Floats]]
) -> GroupTables:
    def build_table(effect: GroupEffect) -> pd.DataFrame:
        levels = pd.Index(get_level_labels(model, effect.parameter), name="level")
        return pd.DataFrame(get_columns(effect), levels)

    groups = {
        group: TermTables({each.term: build_table(each) for each in effects}, f"term of `{group}` called")
        for group, effects in get_effects_by_group(model).items()
    }
    return GroupTables(groups, "grouping factor")


def build_variance_tables(delta: DeltaMethod) -> VarCorrTables:
    """Return the sds, correlations and covariances under `delta`, by grouping factor."""
    groups = {}
    for group, each in summarize_variance_components(delta.model, delta.draws, summary=False).items():
        frames = each.sd, each.cor, each.cov, each.to_frame()
        tables = (delta.propagate_errors(frame.to_numpy(), frame.columns) for frame in frames)
        groups[group] = VarianceTables(*tables)
    return VarCorrTables(groups, is_summarized=True)


def build_parameter_table(delta: DeltaMethod) -> pd.DataFrame:
    """Return each estimated parameter under `delta`, and each definition that depends on these alone."""
    model, pooled = delta.model, delta.estimate.conditional_modes.keys() | delta.model.basis_coefficients
    names = [name for name in model.parameters if name not in pooled]
    names += [
        each.name for each in model.derived if not any(ref.name in pooled for ref in find_refs(each.expr))
    ]
    variables = [get_variable(model, delta.draws, name) for name in names]
    return delta.propagate_errors(np.hstack([each.values for each in variables]), get_scalar_names(variables))


def get_key_labels(model: CheckedModel, estimate: LikelihoodEstimate) -> list[str]:
    """Return a label for each key of `estimate`: its name in `fixef`, or else its name in `model`."""
    labels = {get_element(effect.ref): effect.label for effect in model.population_effects}
    return [labels.get((key.name, key.index), key.label) for key in estimate.keys]
