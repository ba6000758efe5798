"""Resolution of a command's arguments to a model or a fit."""

import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import mixlang
from mixlang.common.errors import MixlangError, MixlangWarning
from mixlang.common.paths import resolve_local_path
from mixlang.data.options import READ_OPTION_HELP
from mixlang.frontends.likelihood import AnyFit, fit_with_method, has_posterior, make_posterior_error
from mixlang.frontends.options import (
    FORMULA_OPTION_NAMES,
    SAMPLING_OPTION_NAMES,
    CommandOptions,
    reject_options,
    select_options,
)

if TYPE_CHECKING:
    from mixlang.api.fit import Fit
    from mixlang.api.model import Model
    from mixlang.data.table import Table
    from mixlang.formulas.priors import FormulaPrior


MODEL_SUFFIXES = (".mix", ".tex")
_HDF5_SIGNATURE = b"\x89HDF"
_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".rds", ".rda", ".rdata", ".sav", ".dta")
_PRIOR = re.compile(r"\s*(\w+)\s*(?:\((.*?)\))?\s*[~=](.+)", re.DOTALL)
_PRIOR_FIELD = re.compile(r"\s*(coef|group|dpar|nlpar|resp|lb|ub)\s*=\s*[\"']?(.+?)[\"']?\s*")
_FORMULA_SEPARATOR = re.compile(r""";(?=(?:[^"`]|"[^"]*"|`[^`]*`)*+$)""")


def is_saved_fit(target: str) -> bool:
    """Return whether `target` names a fit file, by its suffix or its HDF5 signature."""
    path = Path(target)
    try:
        if not path.is_file():  # a pipe can be read only once
            return path.suffix == ".nc"
        with path.open("rb") as file:
            return file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE or path.suffix == ".nc"
    except OSError, ValueError:
        return False


def is_formula_text(target: str) -> bool:
    """Return whether `target` is a formula and not a file name."""
    has_tilde = bool(set(target) & set("~∼"))
    return has_tilde and not target.endswith(MODEL_SUFFIXES) and not os.path.exists(target)  # noqa: PTH110  (Path's raises for a long name)


class Session:
    """Resolves the MODEL or FIT that a command names. The REPL adds a current model and named fits."""

    def read_table(self, path: str | Path, options: CommandOptions) -> Table:
        """Read the data file at `path` with the read options in `options`."""
        return mixlang.read_data(path, **select_options(options, READ_OPTION_HELP))

    def resolve_model(self, target: str, options: CommandOptions) -> Model:
        """Return the model of `target`, a file, formula or saved fit, with the data in `options`."""
        if is_formula_text(target):
            return self.build_formula_model(target, options)
        reject_options(
            options, FORMULA_OPTION_NAMES, "applies only to a formula", "write it in the model's equations"
        )
        if is_saved_fit(target):
            return self.get_model_of_fit(mixlang.load(target), options)
        if target.lower().endswith(_DATA_SUFFIXES):
            raise MixlangError(f"{target} is data, not a model.", fix=f"give a model, then --data {target}")
        return self.attach_data(mixlang.Model.from_file(target, options.get("normal_scale")), options)

    def get_model_of_fit(self, fit: AnyFit, options: CommandOptions) -> Model:
        """Return the model of `fit`, bound to the data in `options` or else to the fitted rows."""
        from mixlang.frontends.source_edits import remove_statements

        reject_normal_scale(options)
        if "data" in options:
            return self.attach_data(fit.model, options)
        reject_options(options, READ_OPTION_HELP, "needs a data file", "add --data FILE")
        # The rows are already filtered, and the fit does not store the columns of the condition.
        return replace(
            fit.model, source=remove_statements(fit.model.source, "where")[0], data=fit.checked_model.table
        )

    def attach_data(self, model: Model, options: CommandOptions) -> Model:
        """Bind `model` to the data file in `options`, or reread its own file if read options are set."""
        path = options.get("data") or (
            get_data_file(model) if select_options(options, READ_OPTION_HELP) else None
        )
        return model if path is None else replace(model, data=self.read_table(path, options))

    def get_data_source(self, options: CommandOptions) -> tuple[Path, CommandOptions]:
        """Return the data file in `options`, and the options to read it with."""
        if "data" not in options:
            raise MixlangError("A formula needs data.", fix="add --data FILE")
        return resolve_local_path(options["data"]), options

    def build_formula_model(self, text: str, options: CommandOptions) -> Model:
        """Expand the semicolon-separated formulas in `text` with the formula options in `options`."""
        reject_normal_scale(options)
        table = self.read_table(*self.get_data_source(options))
        settings = select_options(options, ("family", "link", "nl", "rescor"))
        if "data2" in options:
            settings["data2"] = parse_data2_option(options)
        if "coding" in options:
            settings["coding"] = _parse_coding(options["coding"])
        if options.get("drop_missing"):
            settings["missing"] = "drop"
        formulas = [part.strip() for part in _FORMULA_SEPARATOR.split(text) if part.strip()]
        priors = list(map(_parse_prior, options.get("prior", ())))
        return mixlang.formula(formulas, table, priors=priors, **settings)

    def create_fit(self, target: str, options: CommandOptions) -> AnyFit:
        """Resolve `target` to a model and fit it with `options`."""
        return self.fit_model(self.resolve_model(target, options), options)

    def fit_model(self, model: Model, options: CommandOptions) -> AnyFit:
        """Fit `model` with the method and the sampling options in `options`."""
        return fit_with_method(model, options)

    def find_stored_fit(self, target: str) -> AnyFit | None:
        """Load the fit that `target` names, or return None if it is not a saved fit."""
        return mixlang.load(target) if not is_formula_text(target) and is_saved_fit(target) else None

    def resolve_fit(self, target: str, options: CommandOptions, allowed_options: Iterable[str] = ()) -> Fit:
        """Return the result of `resolve_any_fit`, or raise if it has no posterior."""
        return _require_posterior(self.resolve_any_fit(target, options, allowed_options))

    def resolve_any_fit(
        self, target: str, options: CommandOptions, allowed_options: Iterable[str] = ()
    ) -> AnyFit:
        """Return the stored fit that `target` names, or fit it as a model.

        With a stored fit, reject the fitting `options` that are not in `allowed_options`.
        """
        fit = self.find_stored_fit(target)
        if fit is None:
            return self.create_fit(target, options)
        self.validate_stored_fit(fit, options, allowed_options)
        return fit

    def validate_stored_fit(
        self, fit: AnyFit, options: CommandOptions, allowed_options: Iterable[str]
    ) -> None:
        """Reject the fitting `options` that are not in `allowed_options`, and warn of problems in `fit`."""
        reject_normal_scale(options)
        inapplicable_names = {"data", *READ_OPTION_HELP, *FORMULA_OPTION_NAMES, *SAMPLING_OPTION_NAMES} - {
            "progress",
            "cores",
            *allowed_options,
        }
        fix = "leave it out, or run the command fit with it" + "; new rows go in --newdata" * (
            "data" in options
        )
        reject_options(options, sorted(inapplicable_names), "does not change a fit that is already made", fix)
        for problem in fit.diagnostics().problems:
            warnings.warn(str(problem), MixlangWarning, stacklevel=1)

    def resolve_fits(self, targets: Iterable[str], options: CommandOptions) -> dict[str, Fit]:
        """Return a fit for each of `targets`, by name. `options` apply to those that must be fitted."""
        targets = list(dict.fromkeys(targets))
        if len(targets) < 2:
            raise MixlangError("A comparison needs at least two distinct fits.", fix="pass another fit")
        stored_fits = {target: self.find_stored_fit(target) for target in targets}
        for fit in filter(None, stored_fits.values()):
            _require_posterior(fit)
        has_formula = any(map(is_formula_text, targets))
        model_file_options = {
            name: value
            for name, value in options.items()
            if not (has_formula and name in FORMULA_OPTION_NAMES)
        }
        models = {
            target: self.resolve_model(target, options if is_formula_text(target) else model_file_options)
            for target, fit in stored_fits.items()
            if fit is None
        }
        for model in models.values():  # check all models before sampling any
            model.build_checked_model()
        return {
            target: _require_posterior(stored_fits[target] or self.fit_model(models[target], options))
            for target in targets
        }


def reject_normal_scale(options: CommandOptions) -> None:
    """Raise if `options` has `normal_scale`, for a model that is not read from LaTeX."""
    reject_options(options, ["normal_scale"], "applies only to a .tex file", "leave it out")


def _require_posterior(fit: AnyFit) -> Fit:
    if not has_posterior(fit):
        raise make_posterior_error()
    return cast("Fit", fit)


def get_data_file(model: Model) -> Path | None:
    """Return the path in the `data` statement of `model`, or None if it has none."""
    from mixlang.syntax.ast import DataFile

    data_path = next(
        (statement.path for statement in model.program.statements if isinstance(statement, DataFile)), None
    )
    return None if data_path is None else Path(model.base_directory or "", resolve_local_path(data_path))


def parse_data2_option(options: CommandOptions) -> dict[str, str] | None:
    """Return the file of each `--data2 NAME=FILE` in `options`, or None if there is none."""
    pairs = (text.partition("=") for text in options.get("data2", ()))
    return {name.strip(): path for name, _, path in pairs} or None


def _parse_coding(texts: tuple[str, ...]) -> str | dict[str, str]:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    if not all("=" in text for text in texts):
        raise MixlangError(
            "--coding is given more than once.", fix="name each factor, as in --coding A=treatment"
        )
    return {factor.strip(): coding.strip() for factor, _, coding in (text.rpartition("=") for text in texts)}


def _parse_prior(text: str) -> FormulaPrior:
    """Parse `text` such as `sd ~ N(0, 1)`, or `sd(group=L) ~ N(0, 1)` for a subset of a class."""
    match = _PRIOR.fullmatch(text)
    fields = [_PRIOR_FIELD.fullmatch(part) for part in match[2].split(",")] if match and match[2] else []
    if match is None or not all(fields):
        raise MixlangError(
            f"The prior {text!r} is not a class and its distribution.",
            fix='write --prior "b ~ normal(0, 5)" or --prior "sd(group=L, coef=A1) ~ student_t(3, 0, 12)"',
        )
    selectors: dict[str, Any] = {field[1]: field[2] for field in fields if field}
    return mixlang.prior(match[3].strip(), match[1], **selectors)
