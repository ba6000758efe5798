"""The table of brms families: each one's distribution template, links and auxiliary parameters."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import Literal

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.formulas.family_call import FamilyCall, parse_family_call

_PROBABILITY_LINKS = ("logit", "probit", "probit_approx", "cloglog", "cauchit", "softit")
_LINK_FUNCTIONS = {
    **{link: link for link in (*_PROBABILITY_LINKS, "log", "inverse", "sqrt", "tan_half")},
    "bounded identity": "identity",  # explicit, since the predictor can leave the range of the mean
    "probit_approx": "probit",  # exact, as in brms's `log_lik`
    "1/mu^2": "inverse_square",
    "softplus": "log_expm1",
    "squareplus": "inv_squareplus",
}
# How a predictor `{eta}` defines `{name}`.
LINK_TEMPLATES: Mapping[str, str] = {
    "identity": "{name} = {eta}",
    **{link: f"{function}({{name}}) = {{eta}}" for link, function in _LINK_FUNCTIONS.items()},
    "logm1": "{name} = 1 + exp({eta})",
}


@dataclass(frozen=True)
class AuxiliaryParameter:
    """A parameter other than the mean. In a prior, `{scale}` and `{minimum}` come from the response."""

    name: str
    prior: str  # if it has no formula
    link: str  # when it has a formula
    intercept_prior: str
    lower: str = ""  # bounds that the distribution's argument constraint does not imply
    upper: str = ""
    has_default_link: bool = True

    @property
    def link_template(self) -> str:
        """Return the key in `LINK_TEMPLATES` of the parameter's definition."""
        return "bounded identity" if self.link == "identity" and not self.has_default_link else self.link

    def replace_link(self, link: str) -> AuxiliaryParameter:
        """Return this parameter with `link`. As in brms, an identity link gives the intercept its prior."""
        if link == self.link:
            return self
        own_prior = "LogNormal(0, 1)" if self.prior == "constant(1)" else self.prior
        intercept_prior = own_prior if link == "identity" else self.intercept_prior
        return replace(self, link=link, intercept_prior=intercept_prior, has_default_link=False)


_WEAK_PRIOR = "t(3, 0, 2.5)"
_SIGMA = AuxiliaryParameter("sigma", "t(3, 0, {scale})", "log", "t(3, 0, {scale})")
_NU = AuxiliaryParameter("nu", "Gamma(2, 0.1)", "logm1", "N(2.7, 0.8)", lower="1")
_SHAPE = AuxiliaryParameter("shape", "Gamma(0.01, 0.01)", "log", _WEAK_PRIOR)
_DISPERSION = replace(_SHAPE, prior="InvGamma(0.4, 0.3)")
_PHI = replace(_SHAPE, name="phi")
_VARIANCE_EXCESS = replace(_PHI, prior="LogNormal(0, 2.5)")  # variance / mean - 1
_ZI = AuxiliaryParameter("zi", "Beta(1, 1)", "logit", "Logistic(0, 1)", "0", "1")
_HU = replace(_ZI, name="hu")
_NDT = AuxiliaryParameter("ndt", "Uniform(0, {minimum})", "log", "flat()", "0", "{minimum}")
_BETA = AuxiliaryParameter("beta", "Gamma(1, 0.1)", "log", "N(1.7, 1.3)")
_ALPHA = AuxiliaryParameter("alpha", "N(0, 4)", "identity", "N(0, 4)")
_DISC = AuxiliaryParameter("disc", "constant(1)", "log", "N(0, 1)")
_KAPPA = AuxiliaryParameter("kappa", "Gamma(2, 0.01)", "log", "N(5, 0.8)")
_BOUNDARY = AuxiliaryParameter("bs", "Gamma(1, 1)", "log", "N(-0.6, 1.3)")


@dataclass(frozen=True)
class FormulaFamily:
    """A brms family and the distribution that it expands to."""

    name: str
    distribution_template: str  # with a placeholder for `mu`, each auxiliary and `trials`
    links: tuple[str, ...]  # the first is the active link
    auxiliaries: tuple[AuxiliaryParameter, ...] = ()
    response_kind: Literal["number", "binary", "ordinal", "category", "counts"] = "number"
    log_scale: bool = False  # `mu` is the mean of the response's logarithm
    supports_se: bool = False  # `se()` may add a known standard error to `sigma`
    has_cdf: bool = True  # `cens()` and `trunc()` apply
    has_decision: bool = False  # `dec()` gives a second outcome
    has_baseline: bool = False  # a baseline hazard, which `bhaz()` configures
    has_bounded_mean: bool = False
    has_specific_effects: bool = False  # `cs()` applies
    unranked_category_count: int = 0
    threshold: str = "flexible"
    requires_zero_one: bool = False  # of a numeric response: `binomial` without trials
    components: tuple[FormulaFamily, ...] = ()  # of a mixture
    is_ordered: bool = False  # the intercepts of the components increase
    is_in_brms: bool = True

    @property
    def link(self) -> str:
        """Return the active link function's name."""
        return self.links[0]

    @property
    def link_template(self) -> str:
        """Return the key in `LINK_TEMPLATES` of the definition of the mean."""
        if self.response_kind in ("ordinal", "category", "counts"):
            return "identity"  # the distribution applies the link
        return "bounded identity" if self.link == "identity" and self.has_bounded_mean else self.link

    @property
    def is_cumulative(self) -> bool:
        """Return whether the family is ordinal, with thresholds that must increase."""
        return self.response_kind == "ordinal" and not self.has_specific_effects

    @property
    def additions(self) -> tuple[str, ...]:
        """Return the names of the addition terms that may follow `|` on the left of the formula."""
        trials = ("trials",) * ("{trials}" in self.distribution_template)
        se = ("se",) * self.supports_se
        return (
            trials
            + se
            + ("cens", "trunc") * (self.response_kind == "number" and self.has_cdf)
            + ("dec",) * self.has_decision
            + ("bhaz",) * self.has_baseline
            + ("thres",) * (self.response_kind == "ordinal")
        )


_SMOOTH_LINKS = ("softplus", "squareplus")
_REAL_LINKS = ("identity", "log", "inverse", *_SMOOTH_LINKS)
_POSITIVE_LINKS = ("log", "identity", "inverse", *_SMOOTH_LINKS)
_COUNT_LINKS = ("log", "identity", "sqrt", *_SMOOTH_LINKS)
_UNIT_LINKS = (*_PROBABILITY_LINKS, "identity", "log")
_ANY_LINKS = _REAL_LINKS + _PROBABILITY_LINKS
_AUXILIARY_LINKS = {  # by the default link
    "log": ("log", "identity", *_SMOOTH_LINKS),
    "identity": ("identity", "log", *_SMOOTH_LINKS),
    "logit": ("logit", "identity"),
    "logm1": ("logm1", "identity"),
}
_STEP_ARGUMENTS = "{mu}, {thresholds}{cs}, disc={disc}{options}"
_define_bounded = partial(FormulaFamily, has_bounded_mean=True)
_define_log_scale = partial(FormulaFamily, links=("identity", "inverse"), log_scale=True)
_define_ordinal = partial(FormulaFamily, auxiliaries=(_DISC,), response_kind="ordinal")

_BASE_FAMILIES = (
    FormulaFamily("gaussian", "N({mu}, {sigma})", _ANY_LINKS, (_SIGMA,), supports_se=True),
    FormulaFamily("student", "t({nu}, {mu}, {sigma})", _ANY_LINKS, (_SIGMA, _NU), supports_se=True),
    FormulaFamily(
        "skew_normal", "SkewNormal(mean={mu}, sd={sigma}, alpha={alpha})", _ANY_LINKS, (_SIGMA, _ALPHA)
    ),
    FormulaFamily(
        "exgaussian", "ExGaussian(mean={mu}, sd={sigma}, tau={beta})", _REAL_LINKS, (_SIGMA, _BETA)
    ),
    FormulaFamily(
        "asym_laplace",
        "AsymLaplace({mu}, {sigma}, {quantile})",
        _REAL_LINKS,
        (_SIGMA, replace(_ZI, name="quantile")),
    ),
    FormulaFamily("von_mises", "VonMises({mu}, {kappa})", ("tan_half", "identity"), (_KAPPA,), has_cdf=False),
    _define_log_scale("lognormal", "LogNormal({mu}, {sigma})", auxiliaries=(_SIGMA,)),
    _define_log_scale(
        "shifted_lognormal", "ShiftedLogNormal({mu}, {sigma}, {ndt})", auxiliaries=(_SIGMA, _NDT)
    ),
    FormulaFamily(
        "wiener",
        "Wiener({mu}, {bs}, {ndt}, {bias})",
        ("identity", "log", *_SMOOTH_LINKS),
        (_BOUNDARY, _NDT, replace(_ZI, name="bias")),
        has_cdf=False,
        has_decision=True,
    ),
    _define_bounded("gamma", "Gamma(mean={mu}, shape={shape})", _POSITIVE_LINKS, (_SHAPE,)),
    _define_bounded("weibull", "Weibull(mean={mu}, shape={shape})", _POSITIVE_LINKS, (_SHAPE,)),
    _define_bounded(
        "cox", "Cox({mu}, {sbhaz}, {knots})", ("log", "identity", *_SMOOTH_LINKS), has_baseline=True
    ),
    _define_bounded("exponential", "Exp(mean={mu})", _POSITIVE_LINKS),
    _define_bounded("frechet", "Frechet(mean={mu}, shape={nu})", _POSITIVE_LINKS, (_NU,)),
    _define_bounded(
        "inverse.gaussian", "InvGaussian({mu}, {shape})", ("1/mu^2", *_POSITIVE_LINKS), (_SHAPE,)
    ),
    _define_bounded("beta", "Beta(mean={mu}, phi={phi})", _UNIT_LINKS, (_PHI,)),
    _define_bounded(
        "zero_one_inflated_beta",
        "ZeroOneInflatedBeta(mean={mu}, phi={phi}, zoi={zoi}, coi={coi})",
        _UNIT_LINKS,
        (_PHI, replace(_ZI, name="zoi"), replace(_ZI, name="coi")),
        has_cdf=False,
    ),
    _define_bounded(
        "ordbeta",
        "OrderedBeta({mu}, {phi}, {cutzero}, {cutwidth})",
        ("logit",),
        (
            _PHI,
            AuxiliaryParameter("cutzero", _WEAK_PRIOR, "identity", _WEAK_PRIOR),
            AuxiliaryParameter("cutwidth", "t(3, 0, 5)", "log", _WEAK_PRIOR),
        ),
        has_cdf=False,
        is_in_brms=False,
    ),
    _define_bounded("bernoulli", "Bernoulli({mu})", _UNIT_LINKS, response_kind="binary"),
    _define_bounded("binomial", "Binomial({trials}, {mu})", _UNIT_LINKS),
    _define_bounded("beta_binomial", "BetaBinomial({trials}, mean={mu}, phi={phi})", _UNIT_LINKS, (_PHI,)),
    _define_bounded("poisson", "Poisson({mu})", _COUNT_LINKS),
    _define_bounded("negbinomial", "NegBinomial({mu}, {shape})", _COUNT_LINKS, (_DISPERSION,)),
    _define_bounded(
        "nbinom1", "NegBinomial1({mu}, {phi})", _COUNT_LINKS, (_VARIANCE_EXCESS,), is_in_brms=False
    ),
    _define_bounded("geometric", "NegBinomial({mu}, 1)", _COUNT_LINKS),
    _define_ordinal("cumulative", f"{{cumulative}}({_STEP_ARGUMENTS})", _PROBABILITY_LINKS),
    _define_ordinal(
        "hurdle_cumulative",
        f"HurdleCumulative({{hu}}, {_STEP_ARGUMENTS})",
        _PROBABILITY_LINKS,
        auxiliaries=(_HU, _DISC),
        unranked_category_count=1,
    ),
    *(
        _define_ordinal(
            name, f"{distribution}({_STEP_ARGUMENTS})", _PROBABILITY_LINKS, has_specific_effects=True
        )
        for name, distribution in (
            ("sratio", "StoppingRatio"),
            ("cratio", "ContinuationRatio"),
            ("acat", "AdjacentCategory"),
        )
    ),
    FormulaFamily("categorical", "Categorical(softmax(0, {mu}))", ("logit",), response_kind="category"),
    FormulaFamily(
        "multinomial", "Multinomial({trials}, softmax(0, {mu}))", ("logit",), response_kind="counts"
    ),
    FormulaFamily(
        "dirichlet",
        "Dirichlet(mean=softmax(0, {mu}), phi={phi})",
        ("logit",),
        (_PHI,),
        response_kind="counts",
    ),
)


def _build_zero_augmented_families(
    prefix: str, wrapper: str, zero_probability: AuxiliaryParameter, base_names: str
) -> list[FormulaFamily]:
    return [
        replace(
            base,
            name=f"{prefix}_{base.name}",
            distribution_template=f"{wrapper}({{{zero_probability.name}}}, {base.distribution_template})",
            auxiliaries=(*base.auxiliaries, zero_probability),
        )
        for base in _BASE_FAMILIES
        if base.name in base_names.split()
    ]


FORMULA_FAMILIES: Mapping[str, FormulaFamily] = {
    family.name: family
    for family in (
        *_BASE_FAMILIES,
        *_build_zero_augmented_families(
            "zero_inflated", "ZeroInflated", _ZI, "poisson negbinomial nbinom1 binomial beta_binomial"
        ),
        # A continuous distribution has no mass at zero, so its zero inflation is a hurdle model.
        *_build_zero_augmented_families("zero_inflated", "Hurdle", _ZI, "beta"),
        *_build_zero_augmented_families(
            "hurdle", "Hurdle", _HU, "poisson negbinomial nbinom1 gamma lognormal"
        ),
    )
}
_SYNONYMS = {
    "normal": "gaussian",
    "inverse_gaussian": "inverse.gaussian",
    "beta_family": "beta",
    "betabinomial": "beta_binomial",
    **dict.fromkeys(("student_t", "t_family"), "student"),
    **dict.fromkeys(("neg_binomial_2", "nbinom2"), "negbinomial"),
}
_THRESHOLD_KINDS = ("flexible", "equidistant")
_MAX_COMPONENTS = 9  # the parameters of a component end in one digit


def find_family(text: str, link: str | None = None) -> FormulaFamily:
    """Return the family that `text` names, such as `bernoulli("probit")`, with its link or `link` active."""
    return _build_family(parse_family_call(text), link)


def _build_family(call: FamilyCall, link: str | None) -> FormulaFamily:
    if call.name == "mixture":
        return _build_mixture(call, link)
    is_wrapped = call.name == "brmsfamily" and bool(call.args or "family" in call.keywords)
    arguments = dict(zip(("family", "link")[not is_wrapped :], call.args, strict=False)) | dict(call.keywords)
    if len(arguments) != len(call.args) + len(call.keywords) or any(
        x.has_arguments for x in arguments.values()
    ):
        raise MixlangError(
            f"The family `{call.name}` has invalid arguments.", fix='name each one, as in `link="log"`'
        )
    options = {key: value.name for key, value in arguments.items()}
    family = _look_up_family(options.pop("family") if is_wrapped else call.name)
    if link and options.setdefault("link", link) != link:
        raise MixlangError(f"Two links are given: `{options['link']}` and `{link}`.", fix="keep one")
    if call.name == "Gamma" and call.has_arguments and "link" not in options:
        message = "`Gamma()` has two readings: R's uses the inverse link, and brms's \"Gamma\" the log link."
        raise MixlangError(message, fix='write `Gamma(link="log")` or `Gamma(link="inverse")`')
    choices = {f"link_{each.name}": _AUXILIARY_LINKS[each.link] for each in family.auxiliaries}
    allowed = {
        "link": family.links,
        **choices,
        **({"threshold": _THRESHOLD_KINDS} if "thres" in family.additions else {}),
    }
    for key, value in options.items():
        if key not in allowed:
            fix = f"use {format_list(list(allowed), conjunction='or')}"
            raise MixlangError(f"The family `{family.name}` has no argument `{key}`.", fix=fix)
        if value not in allowed[key]:
            fix = f"use {format_list(allowed[key], max_items=12, conjunction='or')}, or edit the expansion"
            raise MixlangError(
                f"The {key} `{value}` is not supported for the family `{family.name}`.", fix=fix
            )
    return replace(
        family,
        links=(options.get("link", family.link),),
        auxiliaries=tuple(x.replace_link(options.get(f"link_{x.name}", x.link)) for x in family.auxiliaries),
        threshold=options.get("threshold", "flexible"),
    )


def _look_up_family(source_name: str) -> FormulaFamily:
    name = re.sub("^zi_", "zero_inflated_", re.sub("^hu_", "hurdle_", source_name.lower()))
    if family := FORMULA_FAMILIES.get(_SYNONYMS.get(name, name)):
        return family
    close_matches = get_close_matches(name, FORMULA_FAMILIES, 1, 0.85)
    fix = (
        f"did you mean `{close_matches[0]}`?"
        if close_matches
        else f"use one of {', '.join(FORMULA_FAMILIES)}"
    )
    raise MixlangError(f"The family `{source_name}` is not supported.", fix=fix)


def _build_mixture(call: FamilyCall, link: str | None) -> FormulaFamily:
    """Return brms's `mixture(...)`. The parameters of each component end in its number."""
    components = [_build_family(argument, link) for argument in call.args]
    order = call.keywords["order"].name if "order" in call.keywords else None
    if nmix := call.keywords.get("nmix"):
        counts = [count.name for count in nmix.args] or [nmix.name] * len(components)
        if len(counts) != len(components) or not all(re.fullmatch("[1-9]", count) for count in counts):
            raise MixlangError("`nmix` must give a count from 1 to 9 for each family.", fix="write `nmix=2`")
        components = [
            family for family, count in zip(components, counts, strict=True) for _ in range(int(count))
        ]
    if call.keywords.keys() - {"order", "nmix"} or order not in (None, "mu", "none", "TRUE", "FALSE"):
        raise MixlangError(
            "`mixture` has invalid arguments.",
            fix='give families, `nmix`, and `order="mu"` or `order="none"`',
        )
    if not 2 <= len(components) <= _MAX_COMPONENTS:
        message = f"A mixture has 2 to {_MAX_COMPONENTS} components, got {len(components)}."
        raise MixlangError(message, fix="write `mixture(gaussian, gaussian)`")
    for family in components:
        is_scalar = family.response_kind in ("number", "binary") and not (
            family.has_decision or family.has_baseline or family.components
        )
        if not is_scalar or family.response_kind != components[0].response_kind:
            message = f"The family `{family.name}` cannot be a component of this mixture."
            raise MixlangError(message, fix="mix families of one number, all continuous or all discrete")
    numbered = list(enumerate(components, 1))
    templates = (
        re.sub(r"\{(?!trials)(\w+)\}", rf"{{\g<1>{k}}}", x.distribution_template) for k, x in numbered
    )
    return FormulaFamily(
        f"mixture({', '.join(family.name for family in components)})",
        f"Mixture({{theta}}, {', '.join(templates)})",
        (", ".join(dict.fromkeys(family.link for family in components)),),
        tuple(replace(x, name=f"{x.name}{k}") for k, family in numbered for x in family.auxiliaries),
        components[0].response_kind,
        log_scale=any(family.log_scale for family in components),
        has_cdf=all(family.has_cdf for family in components),
        components=tuple(components),
        is_ordered=order in ("mu", "TRUE") if order else len({family.name for family in components}) == 1,
    )


def convert_to_bernoulli(family: FormulaFamily) -> FormulaFamily:
    """Return what `family` means without `trials()`: as in R's `glm`, a binomial is then a Bernoulli."""
    if family.name != "binomial":
        return family
    return replace(FORMULA_FAMILIES["bernoulli"], links=family.links, requires_zero_one=True)
