"""Comparison of models by their expected log predictive density."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_name_list, format_value_list
from mixlang.results.criteria.loo_waic import Criterion, compute_sum_standard_error
from mixlang.results.criteria.observations import align_observations
from mixlang.tables import DisplayTable


@dataclass(frozen=True, eq=False, repr=False)
class FoldCriterion(Criterion):
    """A k-fold estimate. `pointwise` has each unit's fold, and `members` each row's unit index, from 0."""

    members: Ints | None = None

    @property
    def folds(self) -> int:
        """Return the number of folds."""
        return int(self._pointwise["fold"].max())


def compare_criteria(criteria: Mapping[str, Criterion]) -> pd.DataFrame:
    """Return the differences and stacking weights of `criteria`, in descending order of elpd."""
    if len(criteria) < 2:
        fix = 'write loo_compare({"simple": first, "richer": second})'
        raise MixlangError(f"A comparison needs two fits or more, not {len(criteria)}.", fix=fix)
    ranked = dict(sorted(criteria.items(), key=lambda item: -item[1].elpd))
    best_name = next(iter(ranked))
    scores = np.array([_align_pointwise_elpd(ranked, best_name, name) for name in ranked])
    columns = {
        "elpd_diff": [criterion.elpd - ranked[best_name].elpd for criterion in ranked.values()],
        "se_diff": [compute_sum_standard_error(score - scores[0]) for score in scores],
        "elpd": [criterion.elpd for criterion in ranked.values()],
        "se": [criterion.se for criterion in ranked.values()],
        "p": [criterion.p for criterion in ranked.values()],
        "weight": compute_stacking_weights(scores),
    }
    return pd.DataFrame(columns, pd.Index(list(ranked), name="model"))


def find_comparison_warnings(criteria: Mapping[str, Criterion]) -> list[Diagnostic]:
    """Return the warnings of each of `criteria`, and one more if their numbers of folds differ."""
    warnings = [
        Diagnostic(f"`{name}`: {warning.message}", fix=warning.fix)
        for name, criterion in criteria.items()
        for warning in criterion.warnings
    ]
    fold_counts = {
        name: criterion.folds if isinstance(criterion, FoldCriterion) else len(criterion.pointwise)
        for name, criterion in criteria.items()
    }
    if len(set(fold_counts.values())) > 1:
        counts = format_value_list(f"{size:,} for `{name}`" for name, size in fold_counts.items())
        message = f"The numbers of folds differ ({counts}), which favours the model with more."
        warnings.append(Diagnostic(message, fix="cross-validate every model in the same way"))
    return warnings


def build_comparison_table(table: pd.DataFrame) -> DisplayTable:
    """Return the comparison `table` with its display precision."""
    return DisplayTable(table, decimals=dict.fromkeys(table.columns, 1) | {"weight": 2})


def compute_stacking_weights(scores: Floats) -> Floats:
    """Return the mixture weights that maximize the log score, from `scores` with axes (model, unit)."""
    from scipy.optimize import minimize  # slow to import

    model_count = len(scores)
    if not np.isfinite(scores.max(axis=0)).all():
        return np.full(model_count, np.nan)
    densities = np.exp(scores - scores.max(axis=0))

    # Without the constraint that they sum to 1, this loss still has its minimum at weights that do.
    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        mixture = weights @ densities
        return weights.sum() - np.log(mixture).mean(), 1 - (densities / mixture).mean(axis=1)

    start, bounds = np.full(model_count, 1 / model_count), [(1e-12, None)] * model_count
    solution = minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 0, "gtol": 1e-10}
    )
    weights: Floats = np.where(solution.x < 1e-9, 0, solution.x)
    return weights / float(weights.sum())


def _align_pointwise_elpd(criteria: Mapping[str, Criterion], reference: str, name: str) -> Floats:
    """Return the pointwise elpd of the criterion `name`, in the row order of `reference`."""
    first, second = criteria[reference], criteria[name]
    model_names = format_name_list((reference, name))
    if first.unit != second.unit:
        units = [
            f"levels of `{criterion.unit}`" if criterion.unit else "single rows"
            for criterion in (first, second)
        ]
        message = f"{model_names} leave out different units: {units[0]} against {units[1]}."
        raise MixlangError(message, fix="cross-validate both models in the same way")
    if (first.name == "waic") != (second.name == "waic"):
        message = f"{model_names} are scored by different criteria: {first.name} against {second.name}."
        raise MixlangError(message, fix="pass the fits themselves, or the same criterion of each")
    conditions = [criterion.observations.loo_conditions for criterion in (first, second)]
    if first.unit is None and all(conditions) and conditions[0] != conditions[1]:
        texts = [" and ".join(sorted(condition)) for condition in conditions]
        message = f"{model_names} condition each row on different rows: {texts[0]} against {texts[1]}."
        raise MixlangError(message, fix="compare kfold(by=...) over whole series, or use `cov=TRUE`")
    first_elpd, second_elpd = (criterion.pointwise["elpd"] for criterion in (first, second))
    if first is second:
        return first_elpd.to_numpy()
    scores = [first_elpd.to_numpy(), second_elpd.to_numpy()]
    # Totals by level do not depend on how indistinguishable rows are paired.
    pairing_scores = scores if first.unit is None else [np.zeros(len(first.observations.table))]
    order = align_observations(first.observations, second.observations, (reference, name), pairing_scores)
    if first.unit is None:
        return scores[1][order]
    if set(first_elpd.index) != set(second_elpd.index):
        message = f"{model_names} leave out different levels of `{first.unit}`."
        raise MixlangError(message, fix="label the levels alike in both fits")
    if (
        isinstance(first, FoldCriterion)
        and isinstance(second, FoldCriterion)
        and not _have_same_groups(first, second, order)
    ):
        message = f"The levels of `{first.unit}` hold different rows in {model_names}."
        raise MixlangError(message, fix="group the rows alike in both fits")
    return second_elpd.loc[first_elpd.index].to_numpy()


def _have_same_groups(first: FoldCriterion, second: FoldCriterion, order: Ints) -> bool:
    """Return whether each level has the same outcomes in both, however `order` pairs identical rows."""
    if first.members is None or second.members is None:
        return True
    outcome = first.observations.outcomes[0].values.to_categorical().codes
    second_members = first.pointwise.index.get_indexer(second.pointwise.index)[second.members[order]]
    keys = np.stack([first.members, second_members]) * (outcome.max() + 1) + outcome
    return np.array_equal(*np.sort(keys))
