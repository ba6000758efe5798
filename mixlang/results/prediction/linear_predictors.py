"""The arguments of a likelihood by name, and the linear predictors behind their links."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.distributions.spec import (
    bind_arguments,
    find_distribution_spec,
    normalize_distribution_name,
)
from mixlang.functions.registry import LINK_NAMES
from mixlang.ir.distributions import (
    CensoredNode,
    DistributionCall,
    DistributionNode,
    HurdleNode,
    MixtureNode,
    MVNormalNode,
    TruncatedNode,
    ZeroInflatedNode,
)
from mixlang.ir.expressions import Apply, Const, Expr, find_refs, is_scalar
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.syntax import ast

_LOCATION_ARGUMENTS = ("mu", "xi", "mean", "eta", "p")


@dataclass(frozen=True)
class NamedPredictor:
    """One expression, or one for each of `entry_labels`. `scale` names the values, as in "log(sigma)"."""

    scale: str
    exprs: tuple[Expr, ...]
    entry_labels: tuple[str, ...] = ()


def find_distribution_argument(
    model: CheckedModel, likelihood: Likelihood, dpar: str | None
) -> NamedPredictor:
    """Return the argument `dpar` of `likelihood`, by default its location argument.

    `dpar` is the name in the model, in the distribution's signature or in brms.
    A mixture's components are numbered: `mu1`, `sd2`, and `theta1` for a weight.
    """
    if (spec := likelihood.distribution.family_spec) and spec.is_custom:
        message = f"`{spec.name}` has no linear predictor: its argument is the whole log density."
        raise MixlangError(message, likelihood.span, "add `quantile=` and use `fitted`, or use `hypothesis`")
    arguments = dict(_iter_arguments(likelihood.distribution, likelihood, ""))
    main_name = _find_main_argument(likelihood.distribution)
    aliases = dict(_iter_argument_aliases(_find_source_distribution(model, likelihood), ""))
    arguments |= {name: arguments[key] for name, key in aliases.items() if key in arguments}
    if main_name is not None:
        arguments.setdefault("mu", arguments[main_name])
    if dpar is None and main_name is None:
        fix = suggest_names("", (f'dpar="{name}"' for name in arguments))
        raise MixlangError("A mixture has no single linear predictor.", likelihood.span, fix)
    if dpar is not None and dpar not in arguments:
        raise MixlangError(
            f"The distribution of `{likelihood.name}` has no argument `{dpar}`.",
            fix=suggest_names(str(dpar), arguments),
        )
    name = dpar or next(
        (name for name, key in aliases.items() if arguments.get(key) == arguments[str(main_name)]),
        str(main_name),
    )
    return NamedPredictor(name, *arguments[name])


def remove_inverse_link(predictor: NamedPredictor) -> NamedPredictor:
    """Return `predictor` on its link scale. An exposure that multiplies an `exp` becomes an offset."""
    match predictor.exprs:
        case (Apply(function, (inner,)),) if function in LINK_NAMES:
            return NamedPredictor(f"{LINK_NAMES[function]}({predictor.scale})", (inner,))
        case (expr,) if _is_exponential(expr):
            return NamedPredictor(f"log({predictor.scale})", (Apply("log", (expr,)),))
        case _:
            return predictor


def drop_dispersion(distribution: DistributionNode) -> DistributionNode:
    """Return `distribution` with 1 for each argument that its mean does not depend on."""
    match distribution:
        case DistributionCall(_, args):
            constants = dict.fromkeys(distribution.spec.dispersion_arguments, Const(1.0))
            return replace(distribution, args={**args, **constants})
        case MVNormalNode(_, sds, _):
            return replace(distribution, sds=(Const(1.0),) * len(sds))
        case HurdleNode(_, base) if base.family_spec is not None and not base.is_discrete:
            return distribution.map_children(drop_dispersion)
        case MixtureNode() | CensoredNode() | ZeroInflatedNode():
            return distribution.map_children(drop_dispersion)
        case _:
            return distribution  # truncation, a discrete hurdle's included, involves every argument


def _is_exponential(expr: Expr) -> bool:
    match expr:
        case Apply("*", factors):
            return (
                any(map(_is_exponential, factors)) and sum(bool(find_refs(factor)) for factor in factors) == 1
            )
        case _:
            return isinstance(expr, Apply) and expr.function == "exp"


type _NamedArguments = Iterator[tuple[str, tuple[tuple[Expr, ...], tuple[str, ...]]]]


def _iter_arguments(distribution: DistributionNode, likelihood: Likelihood, suffix: str) -> _NamedArguments:
    match distribution:
        case DistributionCall(_, args):
            for spec in distribution.spec.arguments:
                if isinstance(argument := args.get(spec.name), tuple):
                    numbers = tuple(str(k + 1) for k in range(len(argument)))
                    yield (
                        spec.name + suffix,
                        (argument, likelihood.categories if spec.name == "p" else numbers),
                    )
                elif argument is not None:
                    for keyword, power in spec.keywords.items():
                        yield keyword + suffix, ((_undo_power(argument, power),), ())
        case MVNormalNode(means, sds, _, nu):
            yield from [("nu", ((nu,), ()))] if nu else ()
            yield from (("mu", (means, likelihood.outcomes)), ("sd", (sds, likelihood.outcomes)))
        case MixtureNode(weights, components):
            for number, (weight, component) in enumerate(zip(weights, components, strict=True), 1):
                yield from _iter_arguments(component, likelihood, f"{suffix}{number}")
                yield f"theta{suffix}{number}", ((weight,), ())
        case ZeroInflatedNode(p, base) | HurdleNode(p, base):
            yield from _iter_arguments(base, likelihood, suffix)
            yield distribution.dpar + suffix, ((p,), ())
        case TruncatedNode(base) | CensoredNode(base):
            yield from _iter_arguments(base, likelihood, suffix)


def _undo_power(expr: Expr, power: float) -> Expr:
    """Return the value of a keyword such as `var=`, whose `power` is the canonical argument `expr`."""
    if isinstance(expr, Apply) and expr.function == "^" and expr.args[1] == Const(power):
        return expr.args[0]
    return expr if power == 1 else Apply("^", (expr, Const(1 / power)))


def _find_main_argument(distribution: DistributionNode) -> str | None:
    if distribution.is_mixture:
        return None
    if distribution.children:
        return _find_main_argument(distribution.children[0])
    if distribution.marginals:
        return "mu"
    (call,) = distribution.family_calls
    if location_names := [name for name in _LOCATION_ARGUMENTS if name in call.args]:
        return location_names[0]
    # The last argument is the rate or scale, and is the default unless only another varies by row.
    scalar_arguments = [
        (spec, expr) for spec in call.spec.arguments if (expr := call.get_argument(spec.name)) is not None
    ]
    spec, expr = max(
        reversed(scalar_arguments), key=lambda pair: bool(find_refs(pair[1])) and not is_scalar(pair[1])
    )
    powers = (
        key
        for key, power in spec.powers.items()
        if isinstance(expr, Apply) and expr.function == "^" and expr.args[1] == Const(power)
    )
    return next(powers, spec.name)


def _find_source_distribution(model: CheckedModel, likelihood: Likelihood) -> ast.Expr | None:
    lines = (line for line in model.program.statements if isinstance(line, ast.Tilde))
    return next((line.right for line in lines if line.span == likelihood.span), None)


def _iter_argument_aliases(source_expr: ast.Expr | None, suffix: str) -> Iterator[tuple[str, str]]:
    """Yield each identifier that is a whole argument of `source_expr`, with that argument's keyword."""
    if isinstance(source_expr, ast.Truncation):
        yield from _iter_argument_aliases(source_expr.distribution, suffix)
    if not isinstance(source_expr, ast.Call):
        return
    function, args = source_expr.function.id.rstrip("+"), source_expr.args
    arguments: Mapping[str, ast.Expr] = {}
    if spec := find_distribution_spec(function):
        keywords = {name.id: value for name, value in source_expr.keywords}
        _, bound_arguments = bind_arguments(
            spec.name, args, keywords, None, is_zero=lambda arg: arg == ast.Number(0)
        )
        arguments = {
            argument.keyword or argument.argument.name: argument.value for argument in bound_arguments
        }
    else:
        wrapper = normalize_distribution_name(function)
        arguments = {{"zeroinflated": "zi", "hurdle": "hu"}.get(wrapper, ""): args[0]}
        for index, arg in enumerate(args):
            yield from _iter_argument_aliases(arg, f"{suffix}{index}" if wrapper == "mixture" else suffix)
    for keyword, value in arguments.items():
        if isinstance(name := value.name if isinstance(value, ast.Index) else value, ast.Name):
            yield name.id, keyword + suffix
