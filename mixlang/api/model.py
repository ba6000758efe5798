"""The `Model` class and its construction from a formula."""

from __future__ import annotations  # lets `inspect.signature` work with deferred imports

import os
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from mixlang.api.matrices import attach_matrices, read_data2, select_declared_matrices
from mixlang.api.waits import track_public_methods
from mixlang.common.deferred import pause_garbage_collection
from mixlang.common.errors import LineOrigin, MixlangError
from mixlang.inference.progress import track_wait
from mixlang.syntax import ast
from mixlang.syntax.latex import format_latex_program
from mixlang.syntax.parser import parse_program, read_source

# Methods defer their imports, so that constructing a model loads only the parser.
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import pandas as pd
    import pymc as pm
    import xarray as xr

    from mixlang.analyses.jobs import JobOptions
    from mixlang.analyses.power.power import Power
    from mixlang.api.fit import Fit
    from mixlang.api.likelihood_fit import LikelihoodFit
    from mixlang.data.table import Table
    from mixlang.formulas.priors import FormulaPrior
    from mixlang.formulas.r_calls.record import FormulaRecord
    from mixlang.inference.posterior import Posterior
    from mixlang.ir.model import CheckedModel
    from mixlang.results.description import ModelDescription


@track_public_methods
@dataclass(frozen=True, repr=False)
class Model:
    """A parsed .mix program. Syntax errors are raised on construction, and others once data is bound.

    `name` identifies the source in messages. A `data "file"` statement is relative to `base_directory`, by
    default the working directory. `data` overrides that statement when a call passes no data. `data2` maps
    the names in `matrix` statements to DataFrames or paths, and overrides their files.
    """

    source: str
    name: str = field(default="model", kw_only=True, compare=False)
    base_directory: Path | None = field(default=None, kw_only=True, compare=False)
    data: Table | None = field(default=None, kw_only=True, compare=False)
    data2: Mapping[str, object] | None = field(default=None, kw_only=True, compare=False)
    formula_record: FormulaRecord | None = field(default=None, kw_only=True, compare=False)
    formula_options: Mapping[str, Any] | None = field(default=None, kw_only=True, compare=False)
    latex_origins: Mapping[str, LineOrigin] | None = field(default=None, kw_only=True, compare=False)
    program: ast.Program = field(init=False, compare=False)

    def __post_init__(self) -> None:
        source: object = self.source
        if not isinstance(source, str) or (
            source.endswith((".mix", ".tex")) and not set(source) & set("~#\n")
        ):
            description = (
                repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else type(source).__name__
            )
            message = f"Model takes the text of the equations, not {description}."
            raise MixlangError(message, fix="read a file with Model.from_file(path)")
        program = attach_matrices(parse_program(source, self.name), self.data2, self.base_directory)
        program.source.origins.update(self.latex_origins or {})
        object.__setattr__(self, "program", program)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], normal_scale: str | None = None) -> Model:
        """Read a model from the .mix or .tex file at `path`. `normal_scale` is that of `from_latex`."""
        if not isinstance(path, str | os.PathLike):
            raise MixlangError(f"`path` must be a str or path, got {type(path).__name__}.")
        file = Path(path).expanduser()
        text, directory = read_source(file), file.absolute().parent
        if file.suffix.lower() == ".tex":
            return cls.from_latex(text, normal_scale, name=file.name, base_directory=directory)
        if normal_scale is not None:
            message = f"`normal_scale` applies only to LaTeX, and {file.name} is not a .tex file."
            raise MixlangError(message, fix="write `var=` for each variance")
        return cls(text, name=file.name, base_directory=directory)

    @classmethod
    def from_latex(
        cls,
        text: str,
        normal_scale: str | None = None,
        *,
        name: str = "LaTeX",
        base_directory: Path | None = None,
        data2: Mapping[str, object] | None = None,
    ) -> Model:
        """Read a model from the LaTeX in `text`, which may have plain mixlang lines outside its mathematics.

        A normal's second argument is a variance if it is a square. `normal_scale`, "sd" or "variance", says
        what the others are. `name`, `base_directory` and `data2` are those of `Model`.
        """
        from mixlang.latex.reader import translate_latex

        translation = translate_latex(text, normal_scale, name)
        return cls(
            translation.text,
            name=name,
            base_directory=base_directory,
            data2=data2,
            latex_origins=translation.origins,
        )

    def latex(self) -> str:
        """Return the model as a LaTeX `aligned` block, with comments that `from_latex` needs to read it."""
        from mixlang.api.latex_files import iter_relocated_statements
        from mixlang.latex.writer import format_latex_model

        has_data, matrices = self.data is not None, self.data2 or ()
        return format_latex_model(
            [*iter_relocated_statements(self.program, self.base_directory, has_data, matrices)]
        )

    def update(
        self,
        formulas: str | Sequence[str] | None = None,
        data: object = None,
        *,
        priors: FormulaPrior | Iterable[FormulaPrior] | None = None,
        keep_priors: bool = True,
        **options: Any,
    ) -> Model:
        """Return a new formula model, in which `.` in `formulas` stands for this one's side: ". ~ . + x".

        `priors` override those given earlier, which `keep_priors=False` discards. `data` and `options`, such
        as `family`, replace the arguments of `mixlang.formula`. Default priors are computed again.
        """
        from mixlang.api.model_update import build_updated_arguments

        return formula(**build_updated_arguments(self, formulas, data, priors, keep_priors, options))

    def check(self, data: object = None) -> ModelDescription:
        """Describe the model on `data`. Raise any error that `fit` would raise before sampling."""
        from mixlang.results.description import describe_model

        return describe_model(self._build_fittable_model(data))

    def expand(self, data: object = None, *, default_priors: bool = False) -> Model:
        """Return the model with its subscripts, error terms and matrices in the core notation, on `data`.

        `default_priors` appends the default of formulas for each parameter that has no prior.
        """
        from mixlang.api.expansion import expand_model

        table = self._resolve_table(data)
        return expand_model(self, table, default_priors=default_priors, binds_table=data is not None)

    def format_stage(self, stage: str, data: object = None) -> str:
        """Return the intermediate form `stage` on `data` as text: "ast", "resolved", "ir" or "density"."""
        from mixlang.api.dump import format_stage

        return format_stage(stage, self.program, lambda: self._resolve_table(data))

    def build_checked_model(self, data: object = None) -> CheckedModel:
        """Bind the model to `data` and return the IR that sampling and results read."""
        with pause_garbage_collection():
            from mixlang.compiler.pipeline import check_model

        return check_model(self.program, self._resolve_table(data))

    def fit(
        self,
        data: object = None,
        *,
        chains: int = 4,
        warmup: int | None = None,
        draws: int = 1000,
        thin: int = 1,
        seed: int | None = None,
        cores: int | None = None,
        progress: bool = True,
        target_accept: float | None = None,
        max_depth: int = 10,
        optimize: bool = True,
        prior_only: bool = False,
        backend: Literal["native", "pymc"] = "native",
        sampler_options: Mapping[str, Any] | None = None,
        file: str | os.PathLike[str] | None = None,
    ) -> Fit:
        """Sample the posterior given `data`, keeping `draws` from each chain after thinning.

        The same seed gives the same draws whatever `cores` is. Without a seed, one is picked and recorded.
        Without `warmup`, the warm-up is 200 iterations if the draws then mix well, and otherwise 1,000.
        `backend="pymc"` samples with `pm.sample`, which receives the keywords in `sampler_options`.
        The fit is saved in `file`, and reused if its model, used data, settings and version are the same.
        """
        from mixlang.common.errors import issue_warnings
        from mixlang.common.validation import resolve_seed, validate_boolean, validate_integer

        with pause_garbage_collection():
            from mixlang.inference.engine import run_inference
            from mixlang.inference.posterior import Settings
            from mixlang.inference.settings_validation import validate_settings

        requested_settings = Settings(
            chains,
            Settings.warmup if warmup is None else warmup,
            draws,
            thin,
            resolve_seed(seed),
            target_accept,
            max_depth,
            optimize,
            prior_only,
            backend,
            {} if sampler_options is None else sampler_options,
            is_warmup_adaptive=warmup is None,
        )
        settings, progress = validate_settings(requested_settings), validate_boolean("progress", progress)
        cores = None if cores is None else validate_integer("cores", cores, 1)
        checked_model = self._build_fittable_model(data)
        issue_warnings(checked_model.warnings)
        if file is None:
            posterior = run_inference(checked_model, settings, cores=cores, progress=progress)
            return self._create_fit(checked_model, posterior)

        from mixlang.api.fit_cache import load_matching_posterior
        from mixlang.storage.netcdf import save_fit
        from mixlang.storage.reuse import serialize_request

        if saved := load_matching_posterior(file, checked_model, settings, has_seed=seed is not None):
            return self._create_fit(checked_model, saved)
        posterior = run_inference(checked_model, settings, cores=cores, progress=progress)
        save_fit(checked_model, posterior, file, serialize_request(settings))
        return self._create_fit(checked_model, posterior)

    def fit_ml(
        self, data: object = None, *, reml: bool | None = None, quadrature_points: int = 1
    ) -> LikelihoodFit:
        """Maximise the likelihood on `data`. Population parameters need no prior, and theirs are ignored.

        `reml=None` selects REML for a normal outcome with a linear mean, and ML otherwise.
        `quadrature_points` above 1 replaces the Laplace approximation with adaptive quadrature.
        """
        with pause_garbage_collection():
            from mixlang.api.likelihood_fit import fit_likelihood

        return fit_likelihood(self, self._resolve_table(data), reml=reml, quadrature_points=quadrature_points)

    def simulate(
        self, data: object = None, params: object = None, *, seed: int | None = None
    ) -> pd.DataFrame:
        """Return the rows of `data` with simulated outcomes. Draw values not in `params` from the priors.

        The result's `attrs["params"]` holds every true value, for `Fit.recovery`.
        """
        from mixlang.results.simulation.simulate import simulate_data

        return simulate_data(self.program, self._resolve_table(data), params, seed)

    def power(
        self,
        design: object,
        params: object,
        hypothesis: str | Iterable[str] | Mapping[str, str],
        *,
        replicates: int = 200,
        level: float = 0.95,
        seed: int | None = None,
        chains: int = 2,
        warmup: int = 500,
        draws: int = 1000,
        target_accept: float | None = None,
        max_depth: int = 10,
        backend: Literal["native", "pymc"] = "native",
        sampler_options: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Power:
        """Estimate the power for `hypothesis` from `replicates` simulations of `design` with `params`."""
        from mixlang.analyses.power.power import estimate_power
        from mixlang.common.errors import issue_warnings
        from mixlang.common.validation import resolve_seed
        from mixlang.inference.posterior import Settings
        from mixlang.inference.settings_validation import validate_settings

        settings = validate_settings(
            Settings(
                chains,
                warmup,
                draws,
                1,
                resolve_seed(seed),
                target_accept,
                max_depth,
                backend=backend,
                sampler_options={} if sampler_options is None else sampler_options,
            )
        )
        result = estimate_power(
            self.program,
            self._resolve_table(design),
            params,
            hypothesis,
            replicates,
            level,
            settings,
            **options,
        )
        issue_warnings(result.warnings)
        return result

    def to_pymc(self, data: object = None, *, optimize: bool = True) -> pm.Model:
        """Return a standard PyMC model of `data`, with the names and levels of this one.

        `optimize` non-centres the group effects that sample better that way.
        """
        from mixlang.common.validation import validate_boolean

        checked_model, optimize = self.build_checked_model(data), validate_boolean("optimize", optimize)

        from mixlang.inference.pymc_sampler import create_pymc_model

        return create_pymc_model(checked_model, optimize)

    def to_brms(self) -> str:
        """Return R code that fits this formula model to a data frame `d`, with every prior and contrast."""
        return self._write_brms_call({})

    def _write_brms_call(self, settings: Mapping[str, Any]) -> str:
        from mixlang.formulas.r_calls.brms_writer import write_brms_call

        if self.formula_record is None or self.formula_record.source != self.source:
            fix = "call it on the result of `mixlang.formula` or `mixlang.from_r`"
            raise MixlangError("`to_brms` needs a formula, and this model has only equations.", fix=fix)
        return write_brms_call(self.formula_record, settings)

    def from_trace(self, trace: xr.DataTree, data: object = None, *, seed: int | None = None) -> Fit:
        """Convert `trace`, which `pm.sample` returned for `to_pymc(data)`, into a fit.

        `seed` is for the fit's predictions and refits. Without one, a seed is picked and recorded.
        """
        from mixlang.common.errors import issue_warnings
        from mixlang.common.validation import resolve_seed
        from mixlang.inference.pymc_sampler import import_trace

        checked_model = self._build_fittable_model(data)
        issue_warnings(checked_model.warnings)
        return self._create_fit(checked_model, import_trace(checked_model, trace, resolve_seed(seed)))

    def _create_fit(self, checked_model: CheckedModel, posterior: Posterior) -> Fit:
        """Wrap `posterior` in a fit, and warn of the problems that its draws show."""
        from mixlang.api.fit import Fit
        from mixlang.common.errors import issue_warnings

        fit = Fit(checked_model, posterior, self)
        issue_warnings(
            problem for problem in fit.diagnostics().problems if problem not in checked_model.warnings
        )
        return fit

    def _build_fittable_model(self, data: object) -> CheckedModel:
        checked_model = self.build_checked_model(data)
        if not checked_model.parameters:
            fix = "put a name in place of a number, and give it a prior"
            raise MixlangError("The model has no parameter to fit.", checked_model.likelihoods[0].span, fix)
        return checked_model

    def _resolve_table(self, data: object) -> Table:
        with pause_garbage_collection():
            from mixlang.api.data_reading import read_model_data

        return read_model_data(self.program, self.data if data is None else data, self.base_directory)

    def __repr__(self) -> str:
        return self.source.strip("\n")

    def _repr_latex_(self) -> str:
        return f"$$\n{format_latex_program(self.program)}\n$$"


@track_wait("formula")
def formula(
    formulas: str | Sequence[str],
    data: object,
    *,
    family: str | Sequence[str] = "gaussian",
    link: str | None = None,
    coding: str | Mapping[str, str] = "sum",
    priors: FormulaPrior | Iterable[FormulaPrior] | None = (),
    missing: str = "error",
    nl: bool = False,
    rescor: bool | None = None,
    data2: Mapping[str, object] | None = None,
) -> Model:
    """Expand lme4 or brms `formulas` into a model with explicit priors, bound to `data`.

    With `nl`, the first formula is an expression and the others predict its parameters. `rescor` correlates
    the residuals of several responses. `data2` maps names in the formulas to labelled matrices.
    """
    with pause_garbage_collection():
        from mixlang.data.read import read_table
        from mixlang.formulas.expand import expand_formula
        from mixlang.formulas.priors import PriorMatcher
        from mixlang.formulas.proportions import rewrite_weighted_proportion
        from mixlang.formulas.r_calls.record import create_formula_record

    table, matrices = read_table(data), read_data2(data2)
    options: dict[str, Any] = {
        "family": family,
        "link": link,
        "nl": nl,
        "rescor": rescor,
        "data2": matrices or None,
    }
    matcher = PriorMatcher(priors)
    texts = [formulas] if isinstance(formulas, str) or not isinstance(formulas, Iterable) else list(formulas)
    if texts and not nl:
        texts[0] = rewrite_weighted_proportion(texts[0], table, family)
    source = expand_formula(
        texts or formulas, table, coding=coding, priors=matcher, missing=missing, **options
    )
    return Model(
        source,
        name="the expanded formula",
        data=table,
        data2=select_declared_matrices(source, matrices),
        formula_record=create_formula_record(source, texts, table, options, matcher),
        formula_options={key: value for key, value in options.items() if key != "data2"}
        | {"coding": copy(coding), "missing": missing, "priors": tuple(matcher.user_priors)},
    )
