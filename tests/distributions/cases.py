"""Test cases: each registered family at its example, and the wrappers, with SciPy's log density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import integrate, stats

from mixlang.distributions.registry import FAMILIES as FAMILY_CLASSES
from mixlang.ir.distributions import (
    DistributionCall,
    DistributionNode,
    HurdleNode,
    MixtureNode,
    TruncatedNode,
    ZeroInflatedNode,
    iter_argument_exprs,
)
from mixlang.ir.expressions import Apply, Const, Ref, find_refs


def make_parameter_ref(value):
    """Return a reference to a parameter whose name is its test `value`."""
    return Ref(repr(float(value)))


def make_call(name, **args):
    def make_expr(key, value):
        if isinstance(value, tuple):
            return tuple(make_expr(key, part) for part in value)
        return (
            Const(float(value))
            if key == "n"
            else make_parameter_ref(value)
            if isinstance(value, int | float)
            else value
        )

    return DistributionCall(name, {key: make_expr(key, value) for key, value in args.items()})


def make_apply(function, *args):
    return Apply(
        function, tuple(make_parameter_ref(arg) if isinstance(arg, int | float) else arg for arg in args)
    )


def get_parameter_values(node):
    return {ref.name: float(ref.name) for ref in find_refs(*iter_argument_exprs(node))}


@dataclass(frozen=True)
class DistributionCase:
    distribution: DistributionNode
    logp: Callable
    lower: float
    upper: float
    discrete: bool = False
    atom: float = 0.0  # the mass at 0 of a distribution that is otherwise continuous
    tail_points: tuple[float, ...] = ()  # values far into the lower and the upper tail
    has_mean: bool = True

    def integrate_density(self, f, low=-np.inf, high=np.inf):
        """Integrate `f` times the density between the inclusive bounds `low` and `high`."""
        low, high = max(low, self.lower), min(high, self.upper)
        if self.discrete:
            counts = np.arange(np.ceil(low), min(high, low + 3000) + 0.5)
            return np.sum(f(counts) * np.exp(self.logp(counts)))
        breakpoints = np.unique(np.clip([low, -5, -1, 0, 1.5, 4, high], low, high))
        pieces = integrate.tanhsinh(
            lambda y: f(y) * np.exp(self.logp(y)), breakpoints[:-1], breakpoints[1:], minlevel=5
        )
        total = pieces.integral.sum()
        return total + (self.atom * f(0.0) if low <= 0 <= high else 0)

    def compute_mass(self, low=-np.inf, high=np.inf):
        return self.integrate_density(np.ones_like, low, high)


def make_case(node, reference, tail_points=(), has_mean=True):
    discrete = hasattr(reference, "dist") and hasattr(reference, "logpmf")
    logp = reference.logpmf if discrete else reference.logpdf
    return DistributionCase(
        node, logp, *reference.support(), discrete, tail_points=tail_points, has_mean=has_mean
    )


def make_truncated_case(base, lower=None, upper=None):
    low, high = -np.inf if lower is None else lower, np.inf if upper is None else upper
    bounds = [
        None if x is None else Const(float(x)) if base.discrete else make_parameter_ref(x)
        for x in (lower, upper)
    ]
    log_mass = np.log(base.compute_mass(low, high))

    def logp(y):
        return np.where((y >= low) & (y <= high), base.logp(y) - log_mass, -np.inf)

    support = max(low, base.lower), min(high, base.upper)
    atom = base.atom / np.exp(log_mass) if low <= 0 <= high else 0
    has_mean = base.has_mean or np.isfinite(support).all()
    return DistributionCase(
        TruncatedNode(base.distribution, *bounds), logp, *support, base.discrete, atom, has_mean=has_mean
    )


def make_zero_augmented_case(wrapper, probability, base):
    at_zero = np.exp(base.logp(0)) if base.discrete else 0
    base_weight, zero = (1 - probability, probability + (1 - probability) * at_zero)
    if wrapper is HurdleNode:
        base_weight, zero = (1 - probability) / (1 - at_zero), probability

    def logp(y):
        return np.where(y == 0, np.log(zero), np.log(base_weight) + base.logp(y))

    return DistributionCase(
        wrapper(make_parameter_ref(probability), base.distribution),
        logp,
        0,
        base.upper,
        base.discrete,
        0 if base.discrete else probability,
    )


def make_mixture_case(weight, a, b):
    def logp(y):
        return np.logaddexp(np.log(weight) + a.logp(y), np.log1p(-weight) + b.logp(y))

    node = MixtureNode(
        (make_parameter_ref(weight), make_apply("-", Const(1.0), weight)), (a.distribution, b.distribution)
    )
    return DistributionCase(node, logp, min(a.lower, b.lower), max(a.upper, b.upper), a.discrete)


WITHOUT_SCIPY_CASE = {"Cox", "Density", "Mass", "OrderedBeta", "VonMises", "Wiener", "ZeroOneInflatedBeta"}
"""The families that test_brms_families.py and test_glmmtmb_families.py cover instead."""


def iter_examples(*support_kinds):
    """Yield the name, call, SciPy reference and example of each family with one of `support_kinds`."""
    for name, family in FAMILY_CLASSES.items():
        if (
            family.spec.support.kind in support_kinds
            and not family.spec.is_improper
            and name not in WITHOUT_SCIPY_CASE
        ):
            args = family.example.args
            yield name, make_call(name, **args), family.build_scipy(**args), family.example


FAMILIES = {
    name: make_case(call, reference, example.tail_points, example.has_mean)
    for name, call, reference, example in iter_examples("real", "integer")
}


def _choose_bounds(case):
    if case.upper <= 1:
        return (1, 1) if case.discrete else (0.05, 0.35)
    return (2, 5) if case.discrete else (0.7, 3.3)


_NORMAL, _POISSON, _LOG_NORMAL = (FAMILIES[name] for name in ("Normal", "Poisson", "LogNormal"))
_TWO_NORMALS = make_mixture_case(
    0.3, _NORMAL, make_case(make_call("Normal", mu=-2.5, sd=0.5), stats.norm(-2.5, 0.5))
)
CASES = {
    **FAMILIES,
    **{
        f"{name} between": make_truncated_case(case, *_choose_bounds(case)) for name, case in FAMILIES.items()
    },
    "Normal from": make_truncated_case(_NORMAL, 0.7),
    "Normal up to": make_truncated_case(_NORMAL, upper=0.7),
    "Normal far out": make_truncated_case(_NORMAL, 19, 20),
    "t from its centre": make_truncated_case(FAMILIES["StudentT"], 1.5),
    "Poisson from 1": make_truncated_case(_POISSON, 1),
    "Poisson from 9": make_truncated_case(_POISSON, 9),
    "NegBinomial up to": make_truncated_case(FAMILIES["NegBinomial"], upper=4),
    "ExGaussian from": make_truncated_case(FAMILIES["ExGaussian"], 12),
    "InvGamma with no mean, up to": make_truncated_case(
        make_case(make_call("InvGamma", shape=0.5, scale=2), stats.invgamma(0.5, 0, 2)), upper=9
    ),
    "Flat between": DistributionCase(
        TruncatedNode(make_call("Flat"), make_parameter_ref(-1), make_parameter_ref(4)),
        stats.uniform(-1, 5).logpdf,
        -1,
        4,
    ),
    "ZeroInflated Poisson": make_zero_augmented_case(ZeroInflatedNode, 0.25, _POISSON),
    "ZeroInflated Binomial": make_zero_augmented_case(ZeroInflatedNode, 0.25, FAMILIES["Binomial"]),
    "ZeroInflated Beta": make_zero_augmented_case(ZeroInflatedNode, 0.25, FAMILIES["BetaMean"]),
    "Hurdle Poisson": make_zero_augmented_case(HurdleNode, 0.25, _POISSON),
    "Hurdle NegBinomial": make_zero_augmented_case(HurdleNode, 0.25, FAMILIES["NegBinomial"]),
    "Hurdle LogNormal": make_zero_augmented_case(HurdleNode, 0.25, _LOG_NORMAL),
    "Hurdle of truncated": make_zero_augmented_case(HurdleNode, 0.25, make_truncated_case(_POISSON, upper=5)),
    "truncated Hurdle": make_truncated_case(
        make_zero_augmented_case(HurdleNode, 0.25, _LOG_NORMAL), upper=2.5
    ),
    "truncated ZeroInflated": make_truncated_case(
        make_zero_augmented_case(ZeroInflatedNode, 0.25, _POISSON), 0, 4
    ),
    "Mixture": _TWO_NORMALS,
    "Mixture of counts": make_mixture_case(0.3, _POISSON, FAMILIES["Binomial"]),
    "Mixture of unlike supports": make_mixture_case(0.3, _LOG_NORMAL, FAMILIES["Uniform"]),
    "truncated Mixture": make_truncated_case(_TWO_NORMALS, -2, 3.3),
}


def _compute_ordinal_probabilities(latent):
    return np.diff(latent.cdf(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.3))


_ORDINAL_ARGS = {"eta": 0.3, "theta": (-1, 0.5, 2)}
CATEGORIES = {
    **{name: (call, reference.pk) for name, call, reference, _ in iter_examples("category")},
    **{
        f"{name} without disc": (make_call(name, **_ORDINAL_ARGS), _compute_ordinal_probabilities(latent))
        for name, latent in (("OrderedLogistic", stats.logistic), ("OrderedProbit", stats.norm))
    },
}
VECTORS = {name: (call, reference) for name, call, reference, _ in iter_examples("counts", "simplex")}
