"""The `%%mix` cell magic."""

from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import click

import mixlang
from mixlang.common.errors import MixlangError
from mixlang.data.options import READ_OPTION_HELP
from mixlang.data.table import Table
from mixlang.formulas.detect import is_formula
from mixlang.frontends.commands.definition import Command, run_command, split_arguments
from mixlang.frontends.commands.models import METHOD_OPTIONS
from mixlang.frontends.commands.options import FIT_INPUT_OPTIONS, Option
from mixlang.frontends.options import (
    FORMULA_OPTION_NAMES,
    SAMPLING_OPTION_NAMES,
    CommandOptions,
    reject_options,
    select_options,
)
from mixlang.frontends.session import Session, reject_normal_scale

_MAGIC_PARAMETERS = (
    click.Argument(["name"], required=False),
    Option("--fit", "Fit the model, and keep the fit under NAME.", is_flag=True),
    *METHOD_OPTIONS,
    *FIT_INPUT_OPTIONS,
)


class _NotebookSession(Session):
    """A session that resolves data names to notebook variables before files."""

    def __init__(self, variables: MutableMapping[str, Any]) -> None:
        self.variables = variables

    def read_table(self, path: str | Path, options: CommandOptions) -> Table:
        """Read the notebook variable named `path` or, if there is none, the file."""
        if str(path) in self.variables:
            return mixlang.read_data(self.variables[str(path)], **select_options(options, READ_OPTION_HELP))
        return super().read_table(path, options)

    def run_cell(self, text: str, options: CommandOptions) -> object:
        """Build the model in `text`, fit it if `options` has `fit`, and assign the result to `name`."""
        name = options.get("name")
        if name is not None and (not name.isidentifier() or name == options.get("data")):
            raise MixlangError(f"Invalid result name {name!r}.", fix="use an identifier that is not --data's")
        if "fit" not in options:
            names = (*SAMPLING_OPTION_NAMES, "quadrature_points")
            reject_options(options, names, "applies only to a fit", "add --fit")
            if "fit_method" in options:
                raise MixlangError("--method applies only to a fit.", fix="add --fit")
        if is_formula(text.partition(";")[0]):
            model = self.build_formula_model(text, options)
        else:
            reject_options(
                options, FORMULA_OPTION_NAMES, "applies only to a formula", "write it in the equations"
            )
            reject_normal_scale(options)
            model = self.attach_data(mixlang.Model(text, name="cell"), options)
        result = self.fit_model(model, options) if "fit" in options else model
        if name is not None:
            self.variables[name] = result
        return result


def load_ipython_extension(ipython: Any) -> None:
    """Register the `%%mix` cell magic with `ipython`."""

    def run_mix_magic(line: str, cell: str) -> object:
        """%%mix [NAME] [--data VARIABLE_OR_FILE] [--fit] [options of `mixlang fit`]

        The cell holds equations or a formula. NAME becomes the model or, with --fit, its fit.
        """
        results: list[object] = []
        session = _NotebookSession(ipython.user_ns)
        command = Command(
            "mix", lambda _, options: results.append(session.run_cell(cell, options)), _MAGIC_PARAMETERS
        )
        try:
            run_command(command, "%%mix", split_arguments(line), session)
        except MixlangError as error:
            lines = str(error).split("\n")
            # IPython shows this in place of a traceback.
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
            raise
        return results[0] if results else None

    ipython.register_magic_function(run_mix_magic, "cell", "mix")
