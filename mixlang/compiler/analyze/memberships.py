"""Labels multiple-membership effects as brms does: `x:mmg1g2` is the term `x` of the group `mmg1g2`."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from mixlang.ir.data_expressions import format_index_key
from mixlang.ir.model import CheckedModel, GroupEffect


def label_membership_effects(
    model: CheckedModel, effects: Iterable[GroupEffect], population: Collection[str]
) -> tuple[GroupEffect, ...]:
    """Relabel the `effects` of `model` that are named `mm` and their columns; they may vary `population`."""
    return tuple(_label_effect(model, effect, population) for effect in effects)


def _label_effect(model: CheckedModel, effect: GroupEffect, population: Collection[str]) -> GroupEffect:
    keys = model.design_spec.dimension_indices.get(effect.group, ())
    slope, _, stem = effect.parameter.rpartition(":")
    columns = [key[0].name or format_index_key(key) for key in keys]
    if len(columns) < 2 or not stem.startswith("mm") or (suffix := _strip_columns(stem[2:], columns)) is None:
        return effect
    term = (slope or "Intercept") + suffix
    return replace(
        effect,
        group=stem.removesuffix(suffix),
        term=term,
        population_label=term if term in population else None,
    )


def _strip_columns(text: str, columns: list[str]) -> str | None:
    """Return the suffix of `text` after all `columns`, in any order, or None if it has no such prefix."""
    remaining = sorted(columns, key=len, reverse=True)
    while remaining:
        if (column := next((name for name in remaining if text.startswith(name)), None)) is None:
            return None
        remaining.remove(column)
        text = text.removeprefix(column)
    return text if text[:1] in ("", "_") else None
