"""Simulated data, and helpers that evaluate a checked model."""

import numpy as np
import pandas as pd
from scipy import stats

from mixlang.compiler.pipeline import check_model
from mixlang.data.read import read_table
from mixlang.ir.distributions import MVNormalNode, TruncatedNode
from mixlang.ir.evaluate import evaluate_expression
from mixlang.syntax.parser import parse_program

ROWS = 72


def _simulate_data():
    rng = np.random.default_rng(7)
    listener = rng.permutation(np.arange(ROWS) % 6)
    home = rng.permutation(np.arange(ROWS) % 4)
    return pd.DataFrame(
        {
            "y": rng.normal(3, 1, ROWS),
            "w": rng.lognormal(size=ROWS),
            "x": rng.normal(5, 2, ROWS),
            "z": rng.normal(size=ROWS),
            "k": rng.poisson(3, ROWS),
            "flag": rng.integers(0, 2, ROWS),
            "rating": rng.integers(1, 5, ROWS),
            "A": rng.choice(["a", "c"], ROWS),
            "C": rng.choice(["b", "g", "m"], ROWS),
            "L": np.array([2, 3, 10, 11, 40, 308])[listener],
            "site": np.array(["north", "south", "west"])[listener // 2],
            "uranium": rng.normal(size=6)[listener],
            "home": np.array(list("pqrs"))[home],
            "away": np.array(list("qrst"))[(home + rng.integers(0, 3, ROWS)) % 4],
        }
    )


DATA = _simulate_data()
TABLE = read_table(DATA)


def check_source(text, data=DATA, **options):
    """Compile `text` on `data`. Semicolons may separate the lines of `text`."""
    return check_model(
        parse_program(text.replace("; ", "\n")), TABLE if data is DATA else read_table(data), **options
    )


def draw_parameter_values(model, seed=0):
    """Return a value within its support for each parameter of `model`."""
    rng, values = np.random.default_rng(seed), {}
    for name, parameter in sorted(model.parameters.items()):
        shape = model.get_shape(name)
        if parameter.kind == "correlation":
            values[name] = 0.3 + 0.7 * np.eye(shape[0])
        else:
            values[name] = rng.uniform(0.1, 0.9, shape) if parameter.lower else rng.normal(size=shape)
    return values


def get_value(expr, axis_data, values):
    draws = {name: np.asarray(value)[None] for name, value in values.items()}
    with np.errstate(all="ignore"):
        return np.broadcast_to(evaluate_expression(expr, axis_data, draws)[0], axis_data.size)


def evaluate_argument(model, values, name="mu", design=None):
    return get_value(model.likelihoods[0].distribution.args[name], (design or model.design).rows, values)


def evaluate_at(model, values, name, labels):
    """Return the elements of the vector `name` at `labels`."""
    levels = model.design.dimensions[model.parameters[name].dimension].labels
    return values[name][[levels.index(str(label)) for label in labels]]


def get_prior(model, name):
    return next(prior for prior in model.priors if name in prior.names)


def compute_log_density(model, values):
    """Return the log density at `values` by SciPy, for a `model` with only normal distributions."""
    rows = model.design.rows
    total = sum(
        _compute_normal_log_density(
            likelihood.distribution, [rows.values[likelihood.outcomes[0]]], rows, values
        )
        for likelihood in model.likelihoods
    )
    for prior in (prior for prior in model.priors if model.parameters[prior.names[0]].kind == "free"):
        axis_data = model.design.get_axis_data(model.parameters[prior.names[0]].dimension)
        shift = get_value(prior.shift, axis_data, values) if prior.shift else 0
        total += _compute_normal_log_density(
            prior.distribution, [values[name] + shift for name in prior.names], axis_data, values
        )
    return total


def _compute_normal_log_density(distribution, points, axis_data, values):
    if isinstance(distribution, MVNormalNode):
        sds = np.array([get_value(sd, axis_data, values)[0] for sd in distribution.sds])
        residuals = np.array(
            [
                p - get_value(mean, axis_data, values)
                for p, mean in zip(points, distribution.mean, strict=True)
            ]
        )
        return (
            stats.multivariate_normal(cov=np.outer(sds, sds) * values[distribution.correlation])
            .logpdf(residuals.T)
            .sum()
        )
    base = distribution.base if isinstance(distribution, TruncatedNode) else distribution
    normal = stats.norm(
        get_value(base.args["mu"], axis_data, values), get_value(base.args["sd"], axis_data, values)
    )
    return (normal.logpdf(points[0]) - (0 if base is distribution else normal.logsf(0))).sum()
