"""The options that several commands share, by their section of the help."""

import csv
from collections.abc import Iterable
from typing import Any

import click

from mixlang.common.errors import MixlangError
from mixlang.data.options import READ_OPTION_HELP

FORMAT_NAMES = ("text", "json", "csv", "markdown", "latex", "html")
JOB_OPTION_NAMES = ("cores", "progress")  # the options that also apply to refits


class Option(click.Option):
    """A click option with space-separated `flags`, listed under `section` in the help."""

    def __init__(self, flags: str, help: str, section: str = "Options", **settings: Any) -> None:
        super().__init__(flags.split(), help=help, **settings)
        self.section = section


class NumberListType(click.ParamType[list[float]]):
    """The parameter type of a comma-separated list of numbers."""

    name = "numbers"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[float]:
        """Parse `value` into floats, or raise a usage error for `param`."""
        try:
            return [float(part) for part in value.split(",")]
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers with commas between them.", param, ctx)


def make_integer_option(flags: str, help: str, section: str = "Options") -> Option:
    """Create an integer option with `flags` and `help`, listed under `section`."""
    return Option(flags, help, section, type=int, metavar="N")


def parse_named_lists(flag: str, texts: Iterable[str], example: str) -> dict[str, list[str]]:
    """Parse `texts` such as `A=a,b` into values by name. A value with a comma needs double quotes.

    `flag` and `example` appear in the error message.
    """
    values_by_name: dict[str, list[str]] = {}
    for text in texts:
        name, _, value_text = (part.strip() for part in " ".join(text.splitlines()).partition("="))
        values = next(csv.reader([value_text], skipinitialspace=True))
        if not (name and values and all(values)):
            raise MixlangError(f"{flag} {text} is not a name and its values.", fix=f"write {example}")
        values_by_name.setdefault(name, []).extend(values)
    return values_by_name


def make_format_option(default: str = "text") -> Option:
    """Create the `--format` option, whose help states `default`."""
    return Option(
        "--format -f",
        f"One of {', '.join(FORMAT_NAMES)}; {default} by default. JSON and CSV are unrounded.",
        type=click.Choice(FORMAT_NAMES, case_sensitive=False),
        metavar="FORMAT",
    )


def _make_data_option(name: str) -> Option:
    if name in ("skip", "rows"):
        return make_integer_option(f"--{name}", READ_OPTION_HELP[name], "Data")
    return Option(
        f"--{name}", READ_OPTION_HELP[name] + " Repeatable." * (name == "na"), "Data", multiple=name == "na"
    )


FORMAT_OPTION = make_format_option()
SUMMARY_OPTIONS = (
    Option("--probs", "The quantiles to show; 0.025,0.975 by default.", type=NumberListType(), metavar="P,P"),
    Option("--robust", "Show the median and MAD in place of the mean and sd.", is_flag=True),
    Option("--interval", "Equal tails (the default) or highest density.", type=click.Choice(["eti", "hdi"])),
    Option("--p-direction", "Add the probability of direction.", is_flag=True),
    Option(
        "--null-value",
        "The value that --p-direction refers to; 1 for a ratio, else 0.",
        type=float,
        metavar="X",
    ),
    Option("--rope", "Add the fraction of draws between two limits.", type=NumberListType(), metavar="X,X"),
)
SUMMARY_OPTION_NAMES = tuple(str(option.name) for option in SUMMARY_OPTIONS)
DATA_OPTIONS = (
    Option("--data -d", "The data file, in place of the one that the model names.", "Data", metavar="FILE"),
    *map(_make_data_option, READ_OPTION_HELP),
)
DATA2_OPTION = Option(
    "--data2",
    "A labelled matrix that a formula names. Repeatable.",
    "Formulas",
    multiple=True,
    metavar="NAME=FILE",
)
FORMULA_OPTIONS = (
    Option("--family", "A brms family, such as student or bernoulli; gaussian by default.", "Formulas"),
    Option("--link", "The link, if not the family's usual one.", "Formulas"),
    Option(
        "--prior",
        'Such as "b ~ normal(0, 5)" or "sd(group=L) ~ exponential(1)". Repeatable.',
        "Formulas",
        multiple=True,
    ),
    Option(
        "--coding",
        "sum (the default), treatment, half, helmert, successive or poly; for one factor, A=treatment.",
        "Formulas",
        multiple=True,
    ),
    Option("--drop-missing", "Drop rows with a missing value in a used column.", "Formulas", is_flag=True),
    Option(
        "--nl",
        "The first formula is an expression; the others predict its parameters.",
        "Formulas",
        is_flag=True,
    ),
    Option("--rescor/--no-rescor", "Correlate the residuals of several responses.", "Formulas", default=None),
    DATA2_OPTION,
)
SEED_OPTION = make_integer_option("--seed", "Makes the result repeatable.", "Sampling")
SAMPLING_OPTIONS = (
    SEED_OPTION,
    make_integer_option("--chains", "4 by default.", "Sampling"),
    make_integer_option("--warmup", "Tuning steps in each chain; 200 or 1000 by default.", "Sampling"),
    make_integer_option("--draws", "Draws kept from each chain; 1000 by default.", "Sampling"),
    make_integer_option("--thin", "Keep every Nth draw.", "Sampling"),
    make_integer_option(
        "--cores", "Chains or refits to run at once. Results do not depend on it.", "Sampling"
    ),
    Option("--target-accept", "Nearer 1 takes smaller steps.", "Sampling", type=float, metavar="P"),
    make_integer_option("--max-depth", "The limit on a trajectory's doublings; 10 by default.", "Sampling"),
    Option("--prior-only", "Ignore the outcome and draw from the prior.", "Sampling", is_flag=True),
    Option("--backend", "The sampler: native (the default) or pymc.", "Sampling", metavar="NAME"),
    Option("--progress/--no-progress", "The bar that a terminal shows.", "Sampling", default=True),
)
NORMAL_SCALE_OPTION = Option(
    "--normal-scale",
    "What a normal's second argument is, unless it is a square.",
    "LaTeX",
    type=click.Choice(["sd", "variance"]),
)
MODEL_INPUT_OPTIONS = (*DATA_OPTIONS, *FORMULA_OPTIONS, NORMAL_SCALE_OPTION)
FIT_INPUT_OPTIONS = (*MODEL_INPUT_OPTIONS, *SAMPLING_OPTIONS)
