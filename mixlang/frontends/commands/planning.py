"""Commands for planning a study."""

import click

import mixlang
from mixlang.common.atomic_write import validate_output_path
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.models import (
    MODEL_ARGUMENT,
    OUTPUT_FILE_OPTION,
    PARAM_OPTION,
    parse_param_options,
    write_or_return_rows,
)
from mixlang.frontends.commands.options import (
    FORMAT_OPTION,
    JOB_OPTION_NAMES,
    MODEL_INPUT_OPTIONS,
    SAMPLING_OPTIONS,
    Option,
    make_format_option,
    make_integer_option,
    parse_named_lists,
)
from mixlang.frontends.options import CommandOptions, select_options
from mixlang.frontends.session import Session

_SHARED_SAMPLING_NAMES = ("seed", "target_accept", "max_depth", "backend", "progress")


@register_command(
    Option(
        "--factor",
        "Its levels, as group=control,treated, or their number, as subject=20. Repeatable.",
        multiple=True,
        required=True,
        metavar="NAME=X",
    ),
    Option(
        "--nested",
        "subject=group gives each group subjects of its own. Repeatable.",
        multiple=True,
        metavar="NAME=NAME",
    ),
    make_integer_option("--repeats", "Rows for each combination; 1 by default."),
    OUTPUT_FILE_OPTION,
    make_format_option("csv"),
    name="design",
    format="csv",
)
def create_design(session: Session, options: CommandOptions) -> object:
    """Make a table of crossed and nested factors, to simulate from."""
    path = validate_output_path(options["out"]) if "out" in options else None
    factors = parse_named_lists("--factor", options["factor"], "group=control,treated or subject=20")
    nested = parse_named_lists("--nested", options.get("nested", ()), "subject=group")
    levels = {
        name: int(labels[0]) if not labels[1:] and labels[0].isdecimal() else _parse_levels(labels)
        for name, labels in factors.items()
    }
    return write_or_return_rows(
        mixlang.design(levels, nested=nested, **select_options(options, ["repeats"])), path, options
    )


def _parse_levels(texts: list[str]) -> list[str] | list[int] | list[float]:
    for number_type in (int, float):
        try:
            return list(map(number_type, texts))
        except ValueError:
            continue
    return texts


@register_command(
    MODEL_ARGUMENT,
    click.Argument(["hypotheses"], nargs=-1, required=True),
    PARAM_OPTION,
    make_integer_option("--replicates", "Data sets to simulate and fit; 200 by default."),
    Option("--level", "The probability that counts as support; 0.95 by default.", type=float, metavar="P"),
    FORMAT_OPTION,
    *MODEL_INPUT_OPTIONS,
    make_integer_option("--chains", "2 by default.", "Sampling"),
    make_integer_option("--warmup", "Tuning steps in each chain; 500 by default.", "Sampling"),
    make_integer_option("--draws", "Draws kept from each chain; 1000 by default.", "Sampling"),
    make_integer_option("--cores", "Fits to run at once. The result does not depend on it.", "Sampling"),
    *(option for option in SAMPLING_OPTIONS if option.name in _SHARED_SAMPLING_NAMES),
    name="power",
)
def estimate_power(session: Session, options: CommandOptions) -> object:
    """Estimate how often a planned study would support a hypothesis.

    The design is the model's data, which needs no outcome. Parameters that are not set are drawn from their
    priors for each data set.
    """
    keywords = select_options(
        options,
        ("replicates", "level", "chains", "warmup", "draws", *_SHARED_SAMPLING_NAMES, *JOB_OPTION_NAMES),
    )
    values, model = parse_param_options(options), session.resolve_model(options["model"], options)
    return model.power(None, values, list(options["hypotheses"]), **keywords)
