"""Generated multilevel models have the same density in level form and in combined form."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.notation.densities import assert_same_density
from tests.notation.textbook_models import DATA

ROW_PREDICTORS = ("ses", "x1")


@dataclass(frozen=True)
class Level:
    subscript: str
    index: str  # in the core notation
    predictors: tuple[str, ...]


SCHOOL = Level("k", "school[i]", ("size", "sector"))
HIERARCHIES = (
    (SCHOOL,),
    (Level("jk", "classroom[i], school[i]", ("experience",)), SCHOOL),
    (
        Level("jkl", "classroom[i], school[i], district[i]", ("experience",)),
        Level("kl", "school[i], district[i]", ("size",)),
        Level("l", "district[i]", ()),
    ),
)
BINDINGS = "index j = classroom\nindex k = school\nindex l = district\nindex m = rater"


class ModelGenerator:
    """Writes level equations, and independently multiplies them out into the terms of the combined form."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.levels = HIERARCHIES[seed % len(HIERARCHIES)]
        self.template = self.rng.choice(["{}{}_{}", "{}_{}{}", "{}_{{{}{}}}"])
        self.equations, self.twin_equations, self.terms, self.scalars = [], [], [], ["s"]
        self.effects = {level: [] for level in self.levels}

    def format_name(self, letter, digits, subscript):
        return self.template.format(letter, digits, subscript)

    def format_stem(self, letter, digits):
        return letter + digits if self.template.startswith("{}{}") else f"{letter}_{digits}"

    def write_sum(self, digits, depth, subscript, predictors, columns):
        """Return an intercept and slopes, whose coefficients belong to the level at `depth`."""
        chosen = [None, *(name for name in predictors if self.rng.random() < 0.6)]
        summands = []
        for number, name in enumerate(chosen):
            coefficient = self.write_coefficient(
                f"{digits}{number}", depth, (*columns, *filter(None, [name]))
            )
            summands.append(f"{coefficient} * {name}_{subscript}" if name else coefficient)
        return " + ".join(summands)

    def write_coefficient(self, digits, depth, columns):
        factors = "".join(f" * {name}[i]" for name in columns)
        if depth == len(self.levels):
            self.scalars.append(f"gamma_{digits}")
            self.terms.append(f"gamma_{digits}{factors}")
            return f"gamma_{digits}"
        level = self.levels[depth]
        right = self.write_sum(digits, depth + 1, level.subscript, level.predictors, columns)
        if self.rng.random() < 0.6:
            right += " + " + self.format_name("u", digits, level.subscript)
            self.terms.append(f"{self.format_stem('u', digits)}[{level.index}]{factors}")
            self.effects[level].append(digits)
        name = self.format_name("b", digits, level.subscript)
        self.equations.append(f"{name} = {right}")
        return name

    def write_effect_priors(self, level):
        effects = self.effects[level]
        names = [self.format_name("u", digits, level.subscript) for digits in effects]
        stems = [self.format_stem("u", digits) + "[.]" for digits in effects]
        sds = [f"t{digits}" for digits in effects]
        self.scalars += sds
        if len(effects) < 2 or self.rng.random() < 0.3:
            self.equations += (f"{name} ~ N(0, var={sd}^2)" for name, sd in zip(names, sds, strict=True))
            self.twin_equations += (f"{stem} ~ N(0, {sd})" for stem, sd in zip(stems, sds, strict=True))
            return
        size, suffix, diagonal = len(sds), f"level{len(level.subscript)}x", f"diag({', '.join(sds)})"
        rows = [
            [
                f"{sds[a]}^2"
                if a == b
                else f"rho{effects[min(a, b)]}x{effects[max(a, b)]} * {sds[a]} * {sds[b]}"
                for b in range(size)
            ]
            for a in range(size)
        ]
        matrix = ", ".join(f"[{', '.join(row)}]" for row in rows)
        prior = f"R_{suffix} ~ LKJCorr(2)"
        self.equations += [f"[{', '.join(names)}] ~ N(0, V_{suffix})", f"V_{suffix} = [{matrix}]", prior]
        self.twin_equations += [
            f"[{', '.join(stems)}] ~ MVNormal(0, {diagonal} * R_{suffix} * {diagonal})",
            prior,
        ]

    def write_sources(self):
        is_crossed = self.rng.random() < 0.4
        subscript = "i" + self.levels[0].subscript + "m" * is_crossed
        predictor = self.write_sum("", 0, subscript, ROW_PREDICTORS, ())
        if is_crossed:
            predictor += " + w_m"
            self.terms.append("w[rater[i]]")
            self.equations.append("w_m ~ N(0, s), for m = 1, ..., 6")
            self.twin_equations.append("w[.] ~ N(0, s)")
        for level in self.levels:
            self.write_effect_priors(level)
        if self.rng.random() < 0.6:
            self.equations += [
                f"score_{subscript} = {predictor} + e_{subscript}",
                f"e_{subscript} ~ t(5, 0, s)",
            ]
        else:
            self.equations += [
                f"score_{subscript} ~ t(5, mu_{subscript}, s)",
                f"mu_{subscript} = {predictor}",
            ]
        self.twin_equations.append(f"score[i] ~ t(5, {' + '.join(self.terms)}, s)")
        priors = [f"{name} ~ N({number}, 3)" for number, name in enumerate(self.scalars)]
        equations = self.rng.permutation([*self.equations, *priors])
        return "\n".join([BINDINGS, *equations]), "\n".join([*self.twin_equations, *priors])


@pytest.mark.parametrize("seed", range(12))
def test_level_form_equals_combined_form(seed):
    assert_same_density(*ModelGenerator(seed).write_sources(), DATA, point_count=1)


def test_comparison_detects_a_wrong_column():
    source, twin_source = ModelGenerator(1).write_sources()
    with pytest.raises(AssertionError):
        assert_same_density(source, twin_source.replace("score[i] ~", "se[i] ~"), DATA, point_count=1)
