"""Expands brms's `horseshoe` and `R2D2` priors to equations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.formulas.grouping_options import parse_truth_value
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression, format_number

# brms's numeric arguments in order, with their defaults. `autoscale` and `main` follow them.
_DEFAULTS: Mapping[str, Mapping[str, float]] = {
    "horseshoe": {
        "df": 1,
        "scale_global": 1,
        "df_global": 1,
        "scale_slab": 2,
        "df_slab": 4,
        "par_ratio": math.nan,
    },
    "r2d2": {"mean_R2": 0.5, "prec_R2": 2, "cons_D2": 0.5},
}


@dataclass(frozen=True)
class ShrinkagePrior:
    """A call of `horseshoe` or `R2D2`, with every numeric argument."""

    name: str
    arguments: Mapping[str, float]
    is_autoscaled: bool


def parse_shrinkage_prior(text: str) -> ShrinkagePrior | None:
    """Return the prior `text` if it is a shrinkage prior, and otherwise None."""
    if not text.lower().lstrip().startswith(tuple(_DEFAULTS)):
        return None
    call = parse_expression(text, "prior")
    if isinstance(call, ast.Truncation):
        raise MixlangError(f"A shrinkage prior cannot have bounds, got `{text}`.", fix="remove `lb` and `ub`")
    if (
        not isinstance(call, ast.Call)
        or (defaults := _DEFAULTS.get(name := call.function.id.lower())) is None
    ):
        return None
    keywords, names = {key.id: value for key, value in call.keywords}, (*defaults, "autoscale", "main")
    free_names = [key for key in names if key not in keywords]
    if keywords.keys() - set(names) or len(call.args) > len(free_names):
        fix = f"its arguments are {format_list(names)}"
        raise MixlangError(f"`{call.function.id}` has an unknown argument.", call.span, fix)
    keywords |= zip(free_names, call.args, strict=False)
    parse_truth_value(keywords, "main", default=False)  # selects among classes, and only `b` is supported
    arguments = {
        key: _parse_positive_number(key, keywords[key]) if key in keywords else default
        for key, default in defaults.items()
    }
    return ShrinkagePrior(name, arguments, parse_truth_value(keywords, "autoscale", default=True))


def is_expanded_shrinkage(text: str) -> bool:
    """Return whether `text` is a distribution that `ShrinkageWriter.translate_priors` wrote."""
    return text.startswith(("Horseshoe(hs_local", "R2D2(R2D2_phi", "N(0, var=R2D2_tau2"))


def _parse_positive_number(name: str, expr: ast.Expr) -> float:
    match expr:
        case ast.Name(("NULL",)) if name == "par_ratio":
            return math.nan
        case ast.Number(value):
            pass
        case ast.Binary("/", ast.Number(numerator), ast.Number(denominator)) if denominator:
            value = numerator / denominator
        case _:
            value = math.nan
    if not 0 < value < (1 if name == "mean_R2" else math.inf):
        expected = "a number between 0 and 1" if name == "mean_R2" else "a positive number"
        raise MixlangError(f"`{name}` must be {expected}, got `{format_expression(expr)}`.", expr.span)
    return value


@dataclass(frozen=True)
class _Hyperparameters:
    prior: ShrinkagePrior
    names: tuple[str, str, str]  # the vector, then two scalars
    is_mean: bool


class ShrinkageWriter:
    """Writes the shrinkage prior of each predictor, and later the statements of its hyperparameters."""

    def __init__(self, names: NameAllocator, row_count: int) -> None:
        self._names, self._row_count = names, row_count
        self._entries: list[_Hyperparameters] = []
        self._sigmas: list[str | None] = []  # of each entry's response

    def translate_priors(
        self, distributions: Sequence[str | None], suffix: str, *, is_mean: bool
    ) -> list[str | None]:
        """Return one predictor's `distributions`, with a shrinkage prior in the language's form.

        `suffix` ends the names of the hyperparameters. Only a mean, `is_mean`, is scaled by `sigma`.
        """
        priors = [parse_shrinkage_prior(text or "") for text in dict.fromkeys(distributions)]
        if (prior := next(filter(None, priors), None)) is None:
            return list(distributions)
        if len(priors) > 1:
            message = f"`{prior.name}` is a joint prior of all slopes, so no `coef` can have its own prior."
            raise MixlangError(
                message, fix="expand the formula, and move the coefficient to a line of its own"
            )
        is_horseshoe = prior.name == "horseshoe"
        stems = ("hs_local", "hs_global", "hs_slab") if is_horseshoe else ("R2D2_phi", "R2D2_tau2", "R2D2_R2")
        vector, scale, third = (
            format_name(*self._names.allocate_parameter_name(self._names.allocate_column_name(stem + suffix)))
            for stem in stems
        )
        if is_horseshoe:
            slab = f"{format_number(prior.arguments['scale_slab'])} * sqrt({third})"
            text = f"Horseshoe({vector}, {scale}, slab={slab})"
        elif len(distributions) > 1:
            text = f"R2D2({vector}, var={scale})"
        else:
            text, vector = f"N(0, var={scale})", ""
        self._entries.append(_Hyperparameters(prior, (vector, scale, third), is_mean))
        return [text] * len(distributions)

    def assign_sigma(self, name: str | None) -> None:
        """Set the residual sd of the priors since the last call to `name`; None if it is not one number."""
        self._sigmas += [name] * (len(self._entries) - len(self._sigmas))

    def write_statements(self) -> list[tuple[str, str]]:
        """Return the (name, distribution) of each hyperparameter."""
        return [statement for entry in self._entries for statement in self._write_hyperpriors(entry)]

    def write_definitions(self) -> list[str]:
        """Return the definition of each R2D2 prior's total variance."""
        lines = []
        for entry in self._entries:
            if entry.prior.name == "r2d2":
                (_, variance, r2), sigma = entry.names, self._get_sigma(entry)
                lines.append(f"{variance} = {f'{sigma}^2 * ' if sigma else ''}{r2} / (1 - {r2})")
        return lines

    def _get_sigma(self, entry: _Hyperparameters) -> str | None:
        is_scaled = entry.is_mean and entry.prior.is_autoscaled
        return self._sigmas[self._entries.index(entry)] if is_scaled else None

    def _write_hyperpriors(self, entry: _Hyperparameters) -> list[tuple[str, str]]:
        arguments, (vector, scale, third) = entry.prior.arguments, entry.names
        texts = {key: format_number(value) for key, value in arguments.items() if not math.isnan(value)}
        if entry.prior.name == "r2d2":
            r2 = (third, f"Beta(mean={texts['mean_R2']}, phi={texts['prec_R2']})")
            return [r2, (f"{vector}[.]", f"Dirichlet({texts['cons_D2']})")] if vector else [r2]
        global_scale = texts["scale_global"]
        if "par_ratio" in texts:
            global_scale = f"{texts['par_ratio']} / sqrt({self._row_count})"
        if sigma := self._get_sigma(entry):
            global_scale = sigma if global_scale == "1" else f"{global_scale} * {sigma}"
        half_df = format_number(arguments["df_slab"] / 2)
        return [
            (f"{vector}[.]", f"HalfT({texts['df']}, 1)"),
            (scale, f"HalfT({texts['df_global']}, scale={global_scale})"),
            (third, f"InvGamma({half_df}, {half_df})"),
        ]
