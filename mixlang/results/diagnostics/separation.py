"""Detection of separation: directions of the population effects in which the likelihood never decreases."""

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.functions.registry import LINK_NAMES
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import Apply, Linear, Ref
from mixlang.ir.model import CheckedModel, Likelihood, PopulationEffect
from mixlang.ir.row_weights import compute_row_weights

MAX_EFFECTS = 300
MAX_DESIGN_SIZE = 20_000_000
MAX_NEWTON_STEPS = 30
TOLERANCE = 1e-6


def find_separation(model: CheckedModel, likelihood: Likelihood) -> tuple[list[PopulationEffect], int]:
    """Return the effects that together predict rows of `likelihood` perfectly, and the row count."""
    events = _classify_rows(model, likelihood)
    if events is None:
        return [], 0
    predictor, has_successes, has_failures = events
    effects = _find_predictor_effects(model, predictor)
    if not 0 < len(effects) <= min(MAX_EFFECTS, MAX_DESIGN_SIZE // len(has_successes)):
        return [], 0
    design = _build_design_matrix(model, predictor, effects)
    direction = _find_separating_direction(design, has_successes, has_failures)
    if direction is None:
        return [], 0
    is_involved = np.abs(direction) > 1e-3 * np.abs(direction).max()
    row_count = int((np.abs(design @ (direction * is_involved)) > 10 * TOLERANCE).sum())
    return [
        effect for effect, is_selected in zip(effects, is_involved, strict=True) if is_selected
    ], row_count


def _classify_rows(model: CheckedModel, likelihood: Likelihood) -> tuple[Linear, Floats, Floats] | None:
    """Return the linear predictor, and indicators of the rows that bound it from below and from above."""
    distribution, rows = likelihood.distribution, model.design.rows
    spec = distribution.family_spec
    if spec is None or spec.support.kind != "integer":
        return None
    other_names = (spec.trials, *spec.dispersion_arguments)
    mean_names = [argument.name for argument in spec.arguments if argument.name not in other_names]
    match [distribution.get_argument(name) for name in mean_names]:
        case [Apply(link, (Linear() as predictor,))] if link in LINK_NAMES:
            outcome, trials = rows.values[likelihood.outcomes[0]], distribution.trials
            maximum = 1 if spec.is_binary else np.inf
            limit = maximum if trials is None else evaluate_expression(trials, rows, {})[0]
            weights = compute_row_weights(likelihood, rows)
            is_counted = True if weights is None else weights > 0
            return (
                predictor,
                (is_counted & (outcome > 0)).astype(float),
                (is_counted & (outcome < limit)).astype(float),
            )
    return None


def _find_predictor_effects(model: CheckedModel, predictor: Linear) -> list[PopulationEffect]:
    parameter_names = {term.ref.name for term in predictor.terms if term.scale is None}
    return [effect for effect in model.population_effects if effect.ref.name in parameter_names]


def _build_design_matrix(model: CheckedModel, predictor: Linear, effects: list[PopulationEffect]) -> Floats:
    """Return the column that each of `effects` multiplies in `predictor`, scaled to a maximum norm of 1."""
    rows = model.design.rows
    design = np.zeros((rows.size, len(effects)), order="F")
    for column, effect in zip(design.T, effects, strict=True):
        for term in predictor.terms:
            if term.ref == effect.ref:
                column += evaluate_expression(term.column, rows, {})[0]
            elif isinstance(key := term.ref.index, str) and term.ref == Ref(effect.ref.name, key):
                column += evaluate_expression(term.column, rows, {})[0] * (
                    rows.codes[key] == effect.ref.index
                )
        column /= np.abs(column).max() or 1
    return design


def _find_separating_direction(design: Floats, has_successes: Floats, has_failures: Floats) -> Floats | None:
    """Return a separating direction from Newton's method on a logistic regression, or None if it converges.

    A step is returned only if it lowers no row's likelihood, so there are no false positives.
    """
    predictor = np.zeros(len(design))
    trials = has_successes + has_failures
    for _ in range(MAX_NEWTON_STEPS):
        p = (1 + np.tanh(predictor / 2)) / 2
        information = design.T @ (design * (trials * p * (1 - p))[:, None])
        step: Floats = np.linalg.lstsq(information, design.T @ (has_successes - trials * p), rcond=1e-14)[0]
        change = design @ step
        if (size := np.abs(change).max()) < 1e-3:
            return None
        if max((-change * has_successes).max(), (change * has_failures).max()) < TOLERANCE * size:
            return step / float(size)
        predictor += change
    return None
