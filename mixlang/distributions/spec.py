"""The compiler's view of the registry: specs by name, and the binding of a call's arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from mixlang.common.errors import MixlangError, Span
from mixlang.distributions.registry import FAMILIES
from mixlang.distributions.signature import (
    VECTOR_CONSTRAINTS,
    ArgumentSpec,
    Constraint,
    DistributionSpec,
    Formula,
)

__all__ = [
    "COMPOSITE_NAMES",
    "DISTRIBUTION_NAMES",
    "DISTRIBUTION_SPECS",
    "UNSUPPORTED_NAMES",
    "VECTOR_CONSTRAINTS",
    "ArgumentSpec",
    "BoundArgument",
    "Constraint",
    "DistributionSpec",
    "Formula",
    "bind_arguments",
    "find_distribution_spec",
    "normalize_distribution_name",
]

DISTRIBUTION_SPECS: Mapping[str, DistributionSpec] = {name: family.spec for name, family in FAMILIES.items()}
COMPOSITE_NAMES = ("MVNormal", "MVStudentT", "ZeroInflated", "Hurdle", "Censored", "Mixture")

UNSUPPORTED_NAMES: Mapping[str, str] = {
    "dnorm": "N(mu, sd); BUGS and JAGS give a precision, which is N(mu, precision=tau)",
    "dlnorm": "LogNormal(mu, sd); BUGS and JAGS give a precision, which is LogNormal(mu, precision=tau)",
    "dt": "t(nu, mu, scale); BUGS's dt(mu, tau, k) is t(k, mu, 1 / sqrt(tau))",
    "dstudent": "t(nu, mu, scale)",
    "dcauchy": "Cauchy(mu, scale)",
    "ddexp": "Laplace(mu, scale); BUGS gives 1 / scale",
    "dlogis": "Logistic(mu, scale); BUGS gives 1 / scale",
    "dunif": "Uniform(lower, upper)",
    "dflat": "flat()",
    "dexp": "Exp(rate)",
    "dgamma": "Gamma(shape, rate)",
    "dweib": "Weibull(shape, scale); BUGS's dweib(v, lambda) is Weibull(v, lambda^(-1 / v))",
    "dweibull": "Weibull(shape, scale)",
    "dbeta": "Beta(a, b)",
    "ddirch": "Dirichlet(alpha)",
    "ddirich": "Dirichlet(alpha)",
    "dbern": "Bernoulli(p)",
    "dbin": "Binomial(n, p); BUGS gives p first",
    "dbinom": "Binomial(n, p)",
    "dpois": "Poisson(rate)",
    "dnegbin": "NegBinomial(mean, shape); BUGS's dnegbin(p, r) is NegBinomial(r * (1 - p) / p, r)",
    "dnbinom": "NegBinomial(mean, shape)",
    "dcat": "Categorical(softmax(0, z2[i], z3[i]))",
    "dmulti": "Multinomial(n, softmax(0, z2[i], z3[i]))",
    "dordlogit": "OrderedLogistic(eta, theta)",
    "dmnorm": "MVNormal(mean, Sigma); BUGS gives the inverse of Sigma",
    "dmvnorm": "MVNormal(mean, Sigma)",
    "dlkjcorr": "LKJCorr(eta)",
    "neg_binomial": "NegBinomial(mean, shape); Stan's neg_binomial(a, b) is NegBinomial(a / b, a)",
    "neg_binomial_2_log": "NegBinomial(exp(eta), shape)",
    "exp_mod_normal": "ExGaussian(mu, sd, rate=lambda)",
    "bernoulli_logit": "Bernoulli(logistic(eta))",
    "binomial_logit": "Binomial(n, logistic(eta))",
    "poisson_log": "Poisson(exp(eta))",
    "categorical_logit": "Categorical(softmax(0, z2[i], z3[i]))",
    "std_normal": "N(0, 1)",
}
"""Names from BUGS, R and Stan whose arguments mean something else, with what to write instead."""


def normalize_distribution_name(name: str) -> str:
    """Return `name` without case and underscores, which are not significant."""
    return name.lower().replace("_", "")


DISTRIBUTION_NAMES: tuple[str, ...] = tuple(
    spelling
    for spec in DISTRIBUTION_SPECS.values()
    if not spec.variant_of
    for spelling in (spec.name, *spec.aliases)
)
_SPECS_BY_SPELLING = {
    normalize_distribution_name(spelling): spec
    for spec in DISTRIBUTION_SPECS.values()
    if not spec.variant_of
    for spelling in (spec.name, *spec.aliases)
}


def find_distribution_spec(name: str) -> DistributionSpec | None:
    """Return the spec of the positional form of the family `name`, or None."""
    return (
        None
        if name.lower() in UNSUPPORTED_NAMES
        else _SPECS_BY_SPELLING.get(normalize_distribution_name(name))
    )


@dataclass(frozen=True)
class BoundArgument[T]:
    """An argument of a call, matched to its spec. The family receives `value ^ power`."""

    argument: ArgumentSpec
    value: T
    power: float = 1.0
    keyword: str | None = None  # as written; None for a positional argument


def bind_arguments[T](
    name: str,
    positional: Sequence[T],
    keywords: Mapping[str, T],
    span: Span | None,
    *,
    is_zero: Callable[[T], bool],
) -> tuple[DistributionSpec, tuple[BoundArgument[T], ...]]:
    """Return the family that a call of `name` selects, with `positional` and `keywords` bound to it.

    `is_zero` tests whether an argument is the literal 0. An error points at `span`.
    """
    spec = find_distribution_spec(name)
    if spec is None:
        raise _create_unknown_name_error(name, span)
    values = list(positional)
    has_extra_argument = len(values) + len(keywords) == len(spec.arguments) + 1
    if (
        has_extra_argument
        and spec.zero_at is not None
        and spec.zero_at < len(values)
        and is_zero(values[spec.zero_at])
    ):
        del values[spec.zero_at]
    forms = [spec, *(form for form in DISTRIBUTION_SPECS.values() if form.variant_of == spec.name)]
    errors = []
    for form in forms:
        match _match_arguments(form, values, keywords):
            case str(error):
                errors.append(error)
            case bound_arguments:
                return form, bound_arguments
    closest = max(range(len(forms)), key=lambda k: len(_collect_keywords(forms[k]) & keywords.keys()))
    signatures = " or ".join(form.signature.replace(form.display_name, name, 1) for form in forms)
    raise MixlangError(f"`{name}` {errors[closest]}.", span, f"write {signatures}")


def _collect_keywords(spec: DistributionSpec) -> set[str]:
    return {keyword for argument in spec.arguments for keyword in argument.keywords}


def _match_arguments[T](
    spec: DistributionSpec, values: Sequence[T], keywords: Mapping[str, T]
) -> tuple[BoundArgument[T], ...] | str:
    """Return `values` and `keywords` bound to `spec`, or the text of the error."""
    if unknown_keywords := sorted(keywords.keys() - _collect_keywords(spec)):
        return f"has no argument `{unknown_keywords[0]}`"
    if len(values) > (max_count := sum(not argument.optional for argument in spec.arguments)):
        return f"takes {max_count} positional argument{'s' * (max_count != 1)}, not {len(values)}"
    bound_arguments = []
    for index, argument in enumerate(spec.arguments):
        candidates = [BoundArgument(argument, value) for value in values[index : index + 1]]
        candidates += [
            BoundArgument(argument, keywords[key], power, key)
            for key, power in argument.keywords.items()
            if key in keywords
        ]
        if len(candidates) > 1:
            return f"is given its `{argument.name}` twice"
        if not candidates and not argument.optional:
            return f"needs its `{argument.name}`"
        bound_arguments += candidates
    # Beta(0.3, phi=10) does not say that 0.3 is a mean.
    if spec.variant_of and any(
        bound.keyword is None and bound.argument.name == "mean" for bound in bound_arguments
    ):
        return "needs its `mean` by name when it is written in this form"
    return tuple(bound_arguments)


def _create_unknown_name_error(name: str, span: Span | None) -> MixlangError:
    if translation := UNSUPPORTED_NAMES.get(name.lower()):
        message = f"`{name}` is a name from BUGS, R or Stan, which differ in what its arguments mean."
        return MixlangError(message, span, f"write {translation}")
    spellings = {
        normalize_distribution_name(spelling): spelling
        for spelling in (*DISTRIBUTION_NAMES, *COMPOSITE_NAMES)
    }
    close_matches = get_close_matches(normalize_distribution_name(name), spellings, n=1)
    display_names = ", ".join(
        [*dict.fromkeys(spec.display_name for spec in DISTRIBUTION_SPECS.values()), *COMPOSITE_NAMES]
    )
    fix = f"did you mean `{spellings[close_matches[0]]}`?" if close_matches else f"use one of {display_names}"
    return MixlangError(f"`{name}` is not a distribution.", span, fix)
