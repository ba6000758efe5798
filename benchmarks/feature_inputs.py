"""Simulated inputs of each size for `benchmarks.features`: data files, a model in each notation, and fits."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import mixlang


@dataclass(frozen=True)
class Size:
    row_count: int = 1000
    group_count: int = 20
    factor_level_count: int = 3
    predictor_count: int = 3  # each has a line for its prior

    def scale_axis(self, axis, factor):
        names = {
            "rows": ["row_count"],
            "levels": ["group_count", "factor_level_count"],
            "predictors": ["predictor_count"],
        }[axis]
        return replace(self, **{name: factor * getattr(self, name) for name in names})


AXES = ("rows", "levels", "predictors")


def simulate_data(size):
    """Return a normal `y` and a binary `z`, with predictors `x1`, ..., a factor `f` and groups `g`."""
    rng = np.random.default_rng(4)
    x = rng.normal(size=(size.row_count, size.predictor_count))
    g, f = (rng.permutation(size.row_count) % count for count in (size.group_count, size.factor_level_count))
    mean = x @ rng.normal(0, size.predictor_count**-0.5, size.predictor_count)
    mean += rng.normal(0, 0.8, size.group_count)[g] + rng.normal(0, 0.3, size.factor_level_count)[f]
    return pd.DataFrame(
        {
            "y": mean + rng.normal(size=size.row_count),
            "z": (mean + rng.logistic(size=size.row_count) > 0).astype(int),
            **{f"x{index + 1}": column for index, column in enumerate(x.T)},
            "f": [f"f{level}" for level in f],
            "g": [f"g{level}" for level in g],
        }
    ).round(4)


def write_data_files(data, directory):
    import pyreadstat
    import rdata

    data.to_csv(directory / "data.csv", index=False)
    data.to_parquet(directory / "data.parquet")
    data.to_excel(directory / "data.xlsx", index=False)
    data.to_stata(directory / "data.dta", write_index=False)
    pyreadstat.write_sav(data, directory / "data.sav")
    rdata.write_rds(directory / "data.rds", data.astype({"f": "category", "g": "category"}))


def format_textbook_model(size):
    indices = range(1, size.predictor_count + 1)
    lines = [
        f"y[i] = a + {' + '.join(f'b{k} * x{k}[i]' for k in indices)} + u[g[i]] + e[i]",
        "e[i] ~ N(0, sigma)",
        "u[.] ~ N(0, tau)",
        "a ~ N(0, 5)",
        *(f"b{k} ~ N(0, {k})" for k in indices),
        "sigma, tau ~ Exp(1)",
    ]
    return "\n".join(lines)


def build_inputs(size, directory):
    """Write the files of `size` to `directory`, and return the values that the timed expressions name."""
    data = simulate_data(size)
    write_data_files(data, directory)
    predictors = [f"x{index + 1}" for index in range(size.predictor_count)]
    terms = f"{' + '.join(predictors)} + f + (1|g)"
    priors = [mixlang.prior(f"normal(0, {k})", coef=name) for k, name in enumerate(predictors, 1)]
    priors.append(mixlang.prior("normal(0, 1)"))
    model = mixlang.formula(f"y ~ {terms}", data, priors=priors)
    inputs = {
        "data": data,
        "formula": f"y ~ {terms}",
        "priors": priors,
        "model": model,
        "textbook": format_textbook_model(size),
        "latex": model.latex(),
        "r_call": model.to_brms(),
        "truth": {"x1": 0.3, "sigma": 1},
        "fit": model.fit(seed=1, progress=False),
        "other_fit": model.update(". ~ . - f", keep_priors=False, priors=priors[-1]).fit(
            seed=1, progress=False
        ),
        "binary_fit": mixlang.formula(f"z ~ {terms}", data, family="bernoulli", priors=priors).fit(
            seed=1, progress=False
        ),
        "ml": model.fit_ml(),
        "other_ml": mixlang.formula("y ~ x1 + (1|g)", data).fit_ml(),
        "binary_ml": mixlang.formula(f"z ~ {terms}", data, family="bernoulli").fit_ml(),
    }
    for name in ("fit", "other_fit", "ml"):
        inputs[name].save(directory / f"{name}.nc")
    (directory / "model.mix").write_text(f'data "data.csv"\n{model.source}', encoding="utf-8")
    (directory / "model.R").write_text(inputs["r_call"], encoding="utf-8")
    return inputs
