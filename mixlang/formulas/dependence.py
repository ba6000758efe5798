"""Expands brms's autocorrelation terms to a residual structure around the likelihood."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from mixlang.common.errors import MixlangError, Span
from mixlang.compiler.resolve.dependence import parse_order
from mixlang.formulas.families import FormulaFamily
from mixlang.formulas.name_allocator import format_name
from mixlang.formulas.priors import PriorMatcher, PriorSelector, add_prior_bounds, get_constant_value
from mixlang.formulas.r_functions import R_TRUTH_VALUES
from mixlang.formulas.variables import VariableRegistry, unwrap_factor_call
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression, format_number

# The arguments of each term, in brms's order.
_SIGNATURES = {
    "ar": ("time", "gr", "p", "cov"),
    "ma": ("time", "gr", "q", "cov"),
    "arma": ("time", "gr", "p", "q", "cov"),
    "cosy": ("time", "gr"),
    "unstr": ("time", "gr"),
}
_ORDER_KEYWORDS = {"ar": "p", "ma": "q"}
_STRUCTURE_NAMES = {"ar": "AR", "ma": "MA", "cosy": "CompoundSymmetry", "cortime": "Unstructured"}
_MISSING = ast.Name(("NA",))


@dataclass(frozen=True)
class AutocorrelationTerm:
    """A call of `name`. `orders` maps the class of each parameter to its number of lags, or to None."""

    name: str
    time: ast.Expr | None
    groups: tuple[ast.Expr, ...]
    orders: dict[str, int | None]
    is_stationary: bool  # brms's `cov=TRUE`
    span: Span | None

    @property
    def exprs(self) -> list[ast.Expr]:
        """Return the time and the grouping columns."""
        return list(filter(None, [self.time, *self.groups]))

    def is_latent(self, family: FormulaFamily) -> bool:
        """Return whether `family` has no residuals, so that this term adds latent ones to its predictor."""
        return family.name not in ("gaussian", "student")

    def validate_response(self, family: FormulaFamily, additions: Sequence[str]) -> None:
        """Raise unless this term applies to `family` with the `additions` after `|`."""
        if self.is_latent(family):
            has_one_mean = family.response_kind not in ("category", "counts") and not family.components
            if not (has_one_mean and self.is_stationary and self.orders == {"ar": 1} and self.time):
                message = f"This `{self.name}()` needs the family gaussian or student, got `{family.name}`."
                fix = "other families with one mean take `ar(time, gr, cov=TRUE)`, with `p=1`"
                raise MixlangError(message, self.span, fix)
        elif additions:
            message = f"`{self.name}()` cannot be combined with `{additions[0]}()`."
            raise MixlangError(message, self.span, "remove one of the two")

    def write_latent_term(
        self,
        scale: float,
        variables: VariableRegistry,
        allocate_name: Callable[[str], str],
        priors: PriorMatcher,
    ) -> tuple[str, list[tuple[str, str]]]:
        """Return a row's latent residual, and the new priors. `scale` is that of the default for `sderr`."""
        vector, sd = (format_name(allocate_name(stem)) for stem in ("err", "sderr"))
        sd_prior = priors.assign_prior(PriorSelector("sderr"), f"t(3, 0, {format_number(scale)})")
        named_priors = [(sd, add_prior_bounds(sd_prior, "0", ""))]
        if value := get_constant_value(parse_expression(sd_prior)):
            sd, named_priors = format_expression(value), []
        distribution, lag_priors = self.wrap_distribution(f"N(0, {sd})", variables, allocate_name, priors)
        return f"{vector}[row[i]]", [(f"{vector}[.]", distribution), *named_priors, *lag_priors]

    def wrap_distribution(
        self,
        distribution: str,
        variables: VariableRegistry,
        allocate_name: Callable[[str], str],
        priors: PriorMatcher,
    ) -> tuple[str, list[tuple[str, str]]]:
        """Return the source text `distribution` inside this structure, and each new parameter's prior."""
        arguments, keywords, named_priors = [distribution], [], []
        for cls, order in self.orders.items():
            bounds = ("-1", "1") if self.is_stationary else ("0", "1") if cls == "cosy" else ("", "")
            default = (
                "LKJCorr(1)"
                if cls == "cortime"
                else f"Uniform({', '.join(bounds)})"
                if all(bounds)
                else "flat()"
            )
            prior = priors.find_prior(PriorSelector(cls)) or default
            if value := get_constant_value(parse_expression(prior)):
                arguments.append(format_expression(ast.Vector((value,) * order) if order else value))
                continue
            name = format_name(allocate_name(cls))
            arguments.append(f"{name}[.]" if order else name)
            keywords += [f"{_ORDER_KEYWORDS[cls]}={order}"] if order else []
            named_priors.append(
                (arguments[-1], prior if prior == default else add_prior_bounds(prior, *bounds))
            )
        columns = [
            format_expression(variables.translate_expression(unwrap_factor_call(expr))) for expr in self.exprs
        ]
        keywords.append(f"time={columns.pop(0) if self.time else 'row[i]'}")
        if columns:
            keywords.append(f"by=[{', '.join(columns)}]" if columns[1:] else f"by={columns[0]}")
        structure = "Stationary" * self.is_stationary + "".join(_STRUCTURE_NAMES[cls] for cls in self.orders)
        return f"{structure}({', '.join([*arguments, *keywords])})", named_priors


def extract_autocorrelation(formula: ast.Formula) -> tuple[ast.Formula, AutocorrelationTerm | None]:
    """Return `formula` without its autocorrelation term, and that term if it has one."""
    right = formula.terms
    operands = (
        list(zip(right.terms, right.signs, strict=True)) if isinstance(right, ast.Sum) else [(right, "+")]
    )
    calls = [
        operand
        for operand, sign in operands
        if sign == "+" and isinstance(operand, ast.Call) and operand.function.id in _SIGNATURES
    ]
    if not calls:
        return formula, None
    if calls[1:]:
        fix = "keep one; `arma(time, gr, p=1, q=1)` joins `ar` and `ma`"
        raise MixlangError("A response has at most one autocorrelation term.", calls[1].span, fix)
    remaining = [pair for pair in operands if pair[0] is not calls[0]] or [(ast.Number(1), "+")]
    terms, signs = zip(*remaining, strict=True)
    return replace(formula, terms=ast.Sum(terms, signs, span=right.span)), _parse_term(calls[0])


def _parse_term(call: ast.Call) -> AutocorrelationTerm:
    name = call.function.id
    signature = _SIGNATURES[name]
    arguments = {key.id: value for key, value in call.keywords}
    arguments |= zip([key for key in signature if key not in arguments], call.args, strict=False)
    if len(arguments) != len(call.args) + len(call.keywords) or not arguments.keys() <= set(signature):
        fix = f"its arguments are {', '.join(signature)}"
        raise MixlangError(f"These arguments of `{name}()` are not supported.", call.span, fix)
    arguments = {key: value for key, value in arguments.items() if value != _MISSING}
    if name == "unstr" and len(arguments) < 2:
        raise MixlangError("`unstr()` needs `time` and `gr`.", call.span, "write `unstr(time, subject)`")
    cov = format_expression(arguments["cov"]) if "cov" in arguments else "FALSE"
    if cov not in R_TRUTH_VALUES:
        raise MixlangError(f"`cov` must be TRUE or FALSE, got `{cov}`.", arguments["cov"].span)
    orders: dict[str, int | None] = {
        cls: order
        for cls, key in _ORDER_KEYWORDS.items()
        if key in signature
        and (order := parse_order(key, arguments.get(key, ast.Number(1)), 0 if name == "arma" else 1))
    }
    if name == "arma" and not orders:
        raise MixlangError("`p` and `q` of `arma()` are both 0.", call.span, "remove the term")
    groups = tuple(_iter_interaction_factors(arguments["gr"])) if "gr" in arguments else ()
    orders = orders or {"cosy" if name == "cosy" else "cortime": None}
    return AutocorrelationTerm(
        name, arguments.get("time"), groups, orders, bool(R_TRUTH_VALUES[cov]), call.span
    )


def _iter_interaction_factors(expr: ast.Expr) -> Iterator[ast.Expr]:
    if isinstance(expr, ast.Binary) and expr.op == ":":
        yield from (*_iter_interaction_factors(expr.left), *_iter_interaction_factors(expr.right))
    elif isinstance(expr, ast.Name):
        yield from (replace(expr, parts=(part,)) for part in expr.parts)
    elif isinstance(unwrap_factor_call(expr), ast.Name):
        yield expr
    else:
        message = f"`gr` must be a column, or columns joined by `:`, got `{format_expression(expr)}`."
        raise MixlangError(message, expr.span, "write `gr=subject` or `gr=subject:session`")
