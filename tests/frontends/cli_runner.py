"""A small simulated study, and an in-process runner for the command line."""

import contextlib
import io
from types import SimpleNamespace

import numpy as np
import pandas as pd

from mixlang.frontends.cli import main

LEVELS = ["<b>x</b>", "=1+1", "[red]", "50%_a", "$x$", "e"]
MODEL = """\
# A comment
data "study.csv"
y[i] ~ N(mu[i], sigma)
mu[i] = a + b * x[i] + u[g[i]]

Priors:
u[.] ~ N(0, tau)
a, b ~ N(0, 10)  # wide
sigma, tau ~ Exp(1)
"""


def write_study(directory):
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=60).round(2), np.arange(60) % 6
    y = (1 + 2 * x + rng.normal(size=6)[g] + rng.normal(0, 0.5, 60)).round(2)
    pd.DataFrame({"y": y, "x": x, "g": np.array(LEVELS)[g]}).to_csv(directory / "study.csv", index=False)
    (directory / "study.mix").write_text(MODEL)


def run_cli(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())
