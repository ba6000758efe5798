"""The design matrices that mixlang fits for a generated case, and their comparison with an oracle's."""

import warnings
from dataclasses import dataclass

import numpy as np

from mixlang.common.errors import MixlangWarning
from mixlang.compiler.pipeline import check_model
from mixlang.formulas.expand import expand_formula
from mixlang.ir.distributions import MVNormalNode
from mixlang.ir.evaluate import evaluate_expression
from mixlang.syntax.parser import parse_program


@dataclass(frozen=True)
class Design:
    population: list  # the columns of X
    blocks: list  # for each set of correlated effects, each one's Z: a column for each level of its group
    offset: object = 0.0


def check_case(case, priors=()):
    table = case.build_table()
    with warnings.catch_warnings(action="ignore", category=MixlangWarning):
        source = expand_formula(case.formulas, table, coding=case.coding, priors=priors, missing="drop")
    return check_model(parse_program(source), table)


def get_population_labels(case, model):
    """Return the population effects of the predictor of `case.dpar`."""
    return [effect.label for effect in model.population_effects][case.dpar == "sigma" :]


def compute_design(case, model):
    """Evaluate the predictor of `model` with one coefficient at 1 and the others at 0, for each in turn."""

    def compute_predictor(name=None):
        count = model.get_shape(name)[0] if name and model.get_shape(name) else 1
        draws = {other: np.zeros((count, *model.get_shape(other))) for other in model.parameters}
        if name:
            draws[name] = np.eye(count).reshape(draws[name].shape)
        values = evaluate_expression(
            model.likelihoods[0].distribution.args["sd" if case.dpar == "sigma" else "mu"], rows, draws
        )
        return np.broadcast_to(np.log(values) if case.dpar == "sigma" else values, (count, rows.size)).T

    rows = model.design.rows
    offset = compute_predictor()
    population = [(compute_predictor(label) - offset)[:, 0] for label in get_population_labels(case, model)]
    stacks = [prior.names for prior in model.priors if isinstance(prior.distribution, MVNormalNode)]
    stacks += [
        [g.parameter] for g in model.group_effects if not any(g.parameter in names for names in stacks)
    ]
    blocks = [[compute_predictor(name) - offset for name in names] for names in stacks]
    return Design(population, blocks, offset[:, 0])


def build_blocks(columns, codes, *, correlated):
    """Return the blocks of a group term with these `columns`, whose rows are in the levels `codes`."""
    indicators = np.eye(max(codes) + 1)[codes]
    effects = [np.array(column)[:, None] * indicators for column in columns]
    return [effects] if correlated else [[effect] for effect in effects]


def build_design(case, parts):
    """Return the design of `case` from `parts`: the columns of its population part and of each group term."""
    rows = case.frame.dropna(subset="y")
    blocks = [
        block
        for (_, bar, grouping), columns in zip(case.group_terms, parts[1:], strict=True)
        for names in expand_grouping(grouping)
        for block in build_blocks(columns, rows.groupby(names).ngroup().to_numpy(), correlated=bar == "|")
    ]
    return Design(parts[0], blocks, np.log(rows.exposure) if "offset" in case.population else 0.0)


def expand_grouping(grouping):
    """Return the column names of each group that `grouping` stands for."""
    return [["g"], ["g", "h"]] if grouping == "g/h" else [grouping.split(":")]


def is_close(actual, expected):
    return np.allclose(actual, expected, rtol=1e-8, atol=1e-8)


def is_same_effect(actual, expected):
    """Return whether two matrices Z are equal up to the order of the levels."""
    return is_close(actual.sum(1), expected.sum(1)) and is_close(actual @ actual.T, expected @ expected.T)


def is_same_block(actual, expected):
    return is_permutation(actual, expected, is_same_effect)


def is_permutation(actual, expected, is_equal):
    unmatched = list(expected)
    for item in actual:
        index = next((index for index, other in enumerate(unmatched) if is_equal(item, other)), None)
        if index is None:
            return False
        del unmatched[index]
    return not unmatched


def find_differences(actual, expected):
    """Yield a message for each way in which the design `actual` differs from `expected`."""
    if not is_permutation(actual.population, expected.population, is_close):
        yield f"X differs: {len(actual.population)} columns, expected {len(expected.population)}"
    if not is_permutation(actual.blocks, expected.blocks, is_same_block):
        sizes = [[len(block) for block in design.blocks] for design in (actual, expected)]
        yield f"Z differs: blocks of {sizes[0]} effects, expected {sizes[1]}"
    if not is_close(actual.offset, expected.offset):
        yield "the offset differs"
