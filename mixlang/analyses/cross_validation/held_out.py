"""The predictive density of held-out rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from mixlang.analyses.cross_validation.marginal_likelihood import Integrand, estimate_log_marginal_likelihood
from mixlang.analyses.jobs import StopEvent
from mixlang.analyses.latent_effects import build_effect_setter, find_effect_dependencies, get_vector_priors
from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel
from mixlang.ir.row_weights import reject_measured_vectors
from mixlang.results.criteria.log_likelihood import build_log_lik_function
from mixlang.results.dependence import add_row_indices, build_series_log_lik, reject_split_series
from mixlang.results.row_blocks import count_entries, iter_row_blocks
from mixlang.results.variables import count_draws, get_level_labels

MAX_JOINT_EFFECTS = 400  # integrated jointly for one unit
UNIT_BATCH_SIZE = 64
MAX_HESSIAN_VALUES = 1 << 25  # in the Hessians of all draws; fewer draws are used to stay below it
MAX_BATCH_HESSIAN_VALUES = 1 << 14  # of the units that are integrated together, which then fit in the cache
SUBSAMPLE_DRAW_COUNTS = (250, 1000)
MAX_SUBSAMPLE_ERROR = 0.02  # of a unit's score; above it, the unit is integrated again with more draws


@dataclass(frozen=True, eq=False)
class HeldOutFold:
    """Rows to leave out together. Each unit (a row, or a group's rows) gets a density of its own."""

    units: Sequence[Ints]
    # Effect dependencies of the concatenated units; -1 where a training row has the level.
    unobserved_effects: Sequence[tuple[str, Ints]]

    @property
    def rows(self) -> Ints:
        """Return the row indices of all units."""
        return np.concatenate(self.units)

    def iter_units(self) -> Iterator[tuple[Ints, list[tuple[str, Ints]]]]:
        """Yield each unit's rows with its dependencies on unobserved effects."""
        start = 0
        for rows in self.units:
            unit_codes = [(name, codes[start : start + len(rows)]) for name, codes in self.unobserved_effects]
            yield rows, [(name, codes) for name, codes in unit_codes if codes.max() >= 0]
            start += len(rows)


def build_folds(model: CheckedModel, folds: Sequence[Sequence[Ints]]) -> list[HeldOutFold]:
    """Return a fold for each list of units in `folds`.

    Raise, before any refit, if a unit's effects cannot be integrated out.
    """
    unit_indices = np.full(len(model.table), -1)
    for unit_index, rows in enumerate(rows for units in folds for rows in units):
        unit_indices[rows] = unit_index
    reject_split_series(model, unit_indices, "a refit must leave out whole series")
    dependencies, held_out_folds = find_effect_dependencies(model, model.design, model.design.rows), []
    # The refit draws a level with a known covariance from its relatives, so it is not integrated out.
    correlated = {
        name for prior in model.priors if prior.covariance or prior.dependence for name in prior.names
    }
    for units in folds:
        rows = np.concatenate(units)
        is_observed = {name: np.full(model.get_shape(name), name in correlated) for name, _ in dependencies}
        for name, codes in dependencies:
            is_observed[name][np.delete(codes, rows)] = True
        unobserved = [
            (name, np.where(is_observed[name][codes[rows]], -1, codes[rows])) for name, codes in dependencies
        ]
        held_out_folds.append(
            HeldOutFold(units, [(name, codes) for name, codes in unobserved if codes.max() >= 0])
        )
        _validate_fold(model, held_out_folds[-1])
    return held_out_folds


def build_training_model(model: CheckedModel, fold: HeldOutFold) -> CheckedModel:
    """Return `model` without the rows of `fold`, keeping its levels, codings and transform state."""
    training_rows = np.delete(np.arange(len(model.table)), fold.rows)
    design = replace(model.design, rows=model.design.rows.take(training_rows))
    return replace(model, table=model.table.take(training_rows), design=design)


@dataclass(frozen=True, eq=False)
class _LatentUnit:
    """A unit with unobserved effects. Its `rows` are sorted by their `cells`, which index the `slots`."""

    index: int
    rows: Ints
    cells: Ints
    slots: Ints
    levels: Mapping[str, Ints]


def compute_log_scores(
    model: CheckedModel, draws: Draws, fold: HeldOutFold, rng: np.random.Generator, stop: StopEvent = None
) -> tuple[Floats, Floats]:
    """Return the log predictive density of each unit of `fold`, and its Monte Carlo error.

    The error treats `draws` as independent. The integral over a unit's effects is smooth in the other
    parameters if they are well determined, as with many groups, so it is first tried on few draws.
    """
    units = list(fold.iter_units())
    scores, errors = np.empty((2, len(units)))

    def record_scores(unit_indices: Sequence[int], values: Floats) -> None:
        if stop is not None and stop.is_set():
            raise InterruptedError
        max_values = values.max(axis=0)
        weights = np.exp(values - max_values)
        scores[unit_indices] = max_values + np.log(weights.mean(axis=0))
        errors[unit_indices] = weights.std(axis=0) / weights.mean(axis=0) / np.sqrt(len(weights))

    def integrate_units(latent_units: Sequence[_LatentUnit], thinning: int) -> None:
        thinned_draws = {name: values[::thinning] for name, values in draws.items()}
        thinned_draws |= {name: thinned_draws[name].copy("K") for name, _ in fold.unobserved_effects}
        log_lik, draw_count = _build_cell_log_lik(model, thinned_draws), count_draws(thinned_draws)
        for batch in _iter_batches(latent_units, draw_count):
            integrand = _build_integrand(model, thinned_draws, batch, log_lik)
            values = estimate_log_marginal_likelihood(integrand, len(batch) * draw_count, rng)
            record_scores([unit.index for unit in batch], values.reshape(len(batch), -1).T)

    with np.errstate(all="ignore"):
        if observed_units := [index for index, (_, unobserved) in enumerate(units) if not unobserved]:
            log_lik = _build_cell_log_lik(model, draws)
            for indices in batched(observed_units, UNIT_BATCH_SIZE, strict=False):
                batch = [fold.units[index] for index in indices]
                cells = np.arange(len(batch)).repeat(list(map(len, batch)))
                record_scores(list(indices), log_lik(model.design.rows.take(np.concatenate(batch)), cells))
        if pending := [_describe_unit(index, *unit) for index, unit in enumerate(units) if unit[1]]:
            max_effect_count = max(int(unit.slots.max()) + 1 for unit in pending)
            min_thinning = -(-count_draws(draws) * max_effect_count**2 // MAX_HESSIAN_VALUES)
            thinnings = {max(count_draws(draws) // count, min_thinning) for count in SUBSAMPLE_DRAW_COUNTS}
            for thinning in sorted({*thinnings, min_thinning}, reverse=True):
                integrate_units(pending, thinning)
                if not (
                    pending := [unit for unit in pending if not errors[unit.index] <= MAX_SUBSAMPLE_ERROR]
                ):
                    break
    return scores, errors


def _build_cell_log_lik(model: CheckedModel, draws: Draws) -> Callable[[AxisData, Ints], Floats]:
    """Return a function from rows and their ascending cell indices to log-likelihoods, draws by cells.

    It reads later in-place changes to `draws`.
    """
    row_functions = [
        build_log_lik_function(likelihood, model.design.rows, draws)
        for likelihood in model.response_likelihoods
        if not likelihood.dependence
    ]
    draw_count = count_draws(draws)

    def evaluate_log_lik(axis_data: AxisData, cells: Ints) -> Floats:
        totals = np.zeros((cells[-1] + 1, draw_count))
        functions = row_functions + [
            build_series_log_lik(likelihood, axis_data, draws, sums_to_joint=True)
            for likelihood in model.likelihoods
            if likelihood.dependence
        ]
        for rows, block in iter_row_blocks(
            add_row_indices(axis_data), draw_count * count_entries(*model.likelihoods)
        ):
            starts = np.flatnonzero(np.diff(cells[rows], prepend=-1))
            for function in functions:
                values = np.broadcast_to(function(block), (block.size, draw_count))
                for cell, cell_values in zip(cells[rows][starts], np.split(values, starts[1:]), strict=True):
                    totals[cell] += cell_values.sum(axis=0)
        return totals.T

    return evaluate_log_lik


def _collect_levels(unobserved: Sequence[tuple[str, Ints]]) -> dict[str, Ints]:
    levels: dict[str, set[int]] = {}
    for name, codes in unobserved:
        levels.setdefault(name, set()).update(codes.tolist())
    return {name: np.array(sorted(codes - {-1})) for name, codes in levels.items()}


def _count_effects(unobserved: Sequence[tuple[str, Ints]]) -> int:
    return sum(map(len, _collect_levels(unobserved).values()))


def _describe_unit(index: int, rows: Ints, unobserved: Sequence[tuple[str, Ints]]) -> _LatentUnit:
    levels = _collect_levels(unobserved)
    row_slots = np.column_stack(list(_iter_slots(unobserved, levels)))
    if (row_slots == row_slots[0]).all():  # the usual case, for which `np.unique` is slow
        return _LatentUnit(index, rows, np.zeros(len(rows), np.int64), row_slots[:1], levels)
    slots, cells = np.unique(row_slots, axis=0, return_inverse=True)
    order = np.argsort(cells, kind="stable")
    return _LatentUnit(index, rows[order], cells[order], slots, levels)


def _iter_batches(units: Sequence[_LatentUnit], draw_count: int) -> Iterator[list[_LatentUnit]]:
    """Yield `units` in lists whose members have the same slots and vectors, and share no unobserved level."""
    open_batches: dict[object, tuple[list[_LatentUnit], set[tuple[str, int]]]] = {}
    for unit in units:
        level_counts = tuple((name, len(codes)) for name, codes in unit.levels.items())
        key = level_counts, unit.slots.shape, unit.slots.tobytes()
        effects = {(name, code) for name, codes in unit.levels.items() for code in codes.tolist()}
        batch, batch_effects = open_batches.setdefault(key, ([], set()))
        is_full = (len(batch) + 1) * draw_count * len(effects) ** 2 > MAX_BATCH_HESSIAN_VALUES
        if batch and (is_full or effects & batch_effects):
            yield batch
            batch, batch_effects = open_batches[key] = [], set()
        batch.append(unit)
        batch_effects |= effects
    yield from (batch for batch, _ in open_batches.values())


def _build_integrand(
    model: CheckedModel,
    draws: Draws,
    batch: Sequence[_LatentUnit],
    log_lik: Callable[[AxisData, Ints], Floats],
) -> Integrand:
    """Return the integrand of `batch`, whose leading axis runs over all `draws` of each unit in turn."""
    first, draw_count = batch[0], count_draws(draws)
    levels = {name: np.concatenate([unit.levels[name] for unit in batch]) for name in first.levels}
    ends = np.cumsum([len(level_indices) for level_indices in first.levels.values()])
    axis_data = model.design.rows.take(np.concatenate([unit.rows for unit in batch]))
    cells = np.concatenate([unit.cells + offset * len(first.slots) for offset, unit in enumerate(batch)])
    set_effects = build_effect_setter(model, model.design, draws, levels)

    def evaluate_log_lik(z_values: Floats) -> Floats:
        parts = np.split(z_values.reshape(len(batch), draw_count, -1).swapaxes(0, 1), ends[:-1], axis=2)
        set_effects({name: part.reshape(draw_count, -1) for name, part in zip(levels, parts, strict=True)})
        values = log_lik(axis_data, cells).reshape(draw_count, len(batch), -1)
        return values.swapaxes(0, 1).reshape(len(z_values), -1)

    return Integrand(evaluate_log_lik, first.slots)


def _iter_slots(unobserved: Sequence[tuple[str, Ints]], levels: Mapping[str, Ints]) -> Iterator[Ints]:
    """Yield one slot per vector, or one per level if a row can use two, as in `skill[home] - skill[away]`."""
    offset = 0
    for name, level_indices in levels.items():
        level_codes = np.array([codes for other_name, codes in unobserved if other_name == name])
        if len(level_codes) == 1:
            yield np.where(level_codes[0] < 0, -1, offset + np.searchsorted(level_indices, level_codes[0]))
        else:
            yield from (
                np.where((level_codes == level).any(axis=0), offset + k, -1)
                for k, level in enumerate(level_indices)
            )
        offset += len(level_indices)


def _validate_fold(model: CheckedModel, fold: HeldOutFold) -> None:
    reject_measured_vectors(model, [name for name, _ in fold.unobserved_effects], "A held-out row")
    for name, codes in fold.unobserved_effects:
        levels = np.full(len(model.table), -1)
        levels[fold.rows] = codes
        reject_split_series(model, levels, f"a held-out series must have one level of `{name}`")
        prior = get_vector_priors(model)[name]
        if prior.distribution.untruncated.is_improper:
            raise MixlangError(
                f"Every row of `{name}[{get_level_labels(model, name)[codes.max()]}]` would be left "
                "out at once, and its prior is flat, so nothing could predict them.",
                prior.span,
                f"give `{name}` a proper prior, or pool it",
            )
    for rows, unobserved in fold.iter_units() if fold.unobserved_effects else ():
        if (effect_count := _count_effects(unobserved)) > MAX_JOINT_EFFECTS:
            raise MixlangError(
                f"The group of row {model.table.row_numbers[rows[0]]} has {effect_count:,} effects of its "
                f"own, and at most {MAX_JOINT_EFFECTS} can be integrated over.",
                fix="leave out a smaller unit, such as a grouping factor that is nested in this one",
            )
