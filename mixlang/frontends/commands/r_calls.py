"""The command that reads a model from an R script."""

import click

import mixlang
from mixlang.common.atomic_write import validate_output_path
from mixlang.common.paths import resolve_local_path
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.models import write_expansion
from mixlang.frontends.commands.options import DATA2_OPTION, DATA_OPTIONS, Option
from mixlang.frontends.options import CommandOptions
from mixlang.frontends.session import Session, parse_data2_option


@register_command(
    click.Argument(["script"]),
    Option("--call", "One of several calls: its variable, or its number.", metavar="NAME"),
    Option("--out -o", "Write a new model file.", metavar="MODEL.mix"),
    *DATA_OPTIONS,
    DATA2_OPTION,
    name="from-r",
)
def convert_r_script(session: Session, options: CommandOptions) -> None:
    """Write the model of an R script's brm, lmer or glmer call as equations.

    The script is parsed and never run. Calls of glmer.nb, stan_lmer, stan_glmer and glmmTMB work too.
    """
    path = validate_output_path(options["out"]) if "out" in options else None
    call = options.get("call")
    model = mixlang.from_r(
        resolve_local_path(options["script"]),
        session.read_table(*session.get_data_source(options)),
        call=int(call) if call and call.isdecimal() else call,
        data2=parse_data2_option(options),
    )
    write_expansion(model, path, session, options)
