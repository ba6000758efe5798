"""Expands each unknown function into basis columns, and builds the priors of their coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import gamma, isinf, pi

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_count
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.elaborate.truncation import get_support_bounds
from mixlang.compiler.resolve.calls import SUMMARY_FUNCTIONS, SYNONYMS
from mixlang.compiler.resolve.expressions import FunctionCall, ResolvedExpr
from mixlang.compiler.resolve.program import ResolvedProgram, iter_parameter_references
from mixlang.functions.registry import FUNCTION_ARITY
from mixlang.ir.bases import BasisSpec, FunctionRole, FunctionTerm
from mixlang.ir.data_expressions import DataExpr, make_basis_column
from mixlang.ir.distributions import (
    DistributionCall,
    DistributionNode,
    GaussianProcessNode,
    iter_argument_exprs,
)
from mixlang.ir.expressions import Apply, Const, Data, Expr, Ref, find_refs
from mixlang.ir.model import CheckedModel, Parameter, Prior
from mixlang.model_data.bases.evaluation import learn_basis
from mixlang.model_data.bases.inputs import BasisState
from mixlang.model_data.bases.processes import KERNEL_SMOOTHNESS
from mixlang.model_data.bases.registry import BASIS_KINDS, DATA_BASES
from mixlang.model_data.evaluator import DataEvaluator

# Added to the spectral density of a unit-variance process, which otherwise underflows at high frequencies.
SPECTRAL_JITTER = 1e-12
RESERVED_NAMES = frozenset({*FUNCTION_ARITY, *SUMMARY_FUNCTIONS, *SYNONYMS, *DATA_BASES, "softmax"})

type ScaleBuilder = Callable[[ResolvedExpr, str], Expr]
"""Builds a positive argument from its expression and its description."""


@dataclass(frozen=True, eq=False)
class ExpandedFunction:
    """A function as the sum of `coefficients` and `slopes`, each times its column."""

    call: FunctionCall
    spec: BasisSpec
    state: BasisState
    dimensions: dict[str, str]  # by coefficient vector
    coefficients: list[tuple[Ref, DataExpr]]
    slopes: list[tuple[ResolvedExpr, DataExpr]]

    @property
    def role(self) -> FunctionRole:
        """Return the role of the function's basis."""
        role = BASIS_KINDS[self.spec.kind].role
        assert role
        return role


class FunctionExpander:
    """Collects the functions that the likelihoods call, and adds their coefficients to the model."""

    def __init__(self, evaluator: DataEvaluator, dimensions: DimensionResolver) -> None:
        self._evaluator, self._dimensions = evaluator, dimensions
        self._functions: dict[str, ExpandedFunction] = {}
        self._priors: dict[str, Prior] = {}
        self._called_names: set[str] = set()  # including those whose expansion failed

    def expand_call(self, call: FunctionCall) -> ExpandedFunction:
        """Return the columns and coefficients of `call`."""
        name, first = call.function, call.first_column
        assert first.basis
        self._called_names.add(name)
        if previous := self._functions.get(name):
            if (previous.call.first_column.args, previous.spec) != (first.args, first.basis):
                message = (
                    f"`{name}` is applied to other columns elsewhere; its basis is learned from one set."
                )
                raise MixlangError(message, call.span, "declare a function for each")
            return previous
        state = learn_basis(self._evaluator, first)
        sizes, slope_count = state["blocks"], state.get("slope_count", 0)
        vectors = {f"{name}_{k}" if sizes[1:] else name: size for k, size in enumerate(sizes, 1)}
        refs = [Ref(vector, index) for vector, size in vectors.items() for index in range(size)]
        columns = [
            make_basis_column(first.basis, first.args, k, call.span) for k in range(len(refs) + slope_count)
        ]
        slopes = _get_arguments(call, "slope", [slope_count], "one for each unpenalised column")
        dimensions = {
            vector: self._dimensions.ensure_dimension(
                f"{vector}(.)", f"{vector}_basis", [str(k + 1) for k in range(size)]
            )
            for vector, size in vectors.items()
        }
        self._functions[name] = ExpandedFunction(
            call,
            first.basis,
            state,
            dimensions,
            list(zip(refs, columns, strict=False)),
            list(zip(slopes, columns[len(refs) :], strict=True)),
        )
        return self._functions[name]

    def build_priors(self, resolved: ResolvedProgram, build_scale: ScaleBuilder) -> None:
        """Build the prior of each function that `resolved` declares. `build_scale` builds its arguments."""
        for name, statement in resolved.declarations.functions.items():
            if name in RESERVED_NAMES:
                raise MixlangError(f"`{name}` is a built-in function.", statement.span, "use another name")
            if name not in self._called_names:
                message = f"`{name}(.)` has a prior, but no likelihood depends on it."
                raise MixlangError(
                    message, statement.span, f"add {name}(x[i]) to a predictor, or remove its prior"
                )
        for function in self._functions.values():
            distributions = _PRIOR_BUILDERS[function.role](function, build_scale)
            for vector, distribution in zip(function.dimensions, distributions, strict=True):
                if vector in self._priors:
                    raise _make_collision_error(vector, function)
                self._priors[vector] = Prior((vector,), distribution, function.call.prior_span)

    def attach_functions(self, model: CheckedModel) -> CheckedModel:
        """Return `model` with its `functions`, their coefficient vectors and the priors of those."""
        parameters = dict(model.parameters)
        for function in self._functions.values():
            for vector, dimension_name in function.dimensions.items():
                if vector in parameters or any(quantity.name == vector for quantity in model.derived):
                    raise _make_collision_error(vector, function)
                bounds = get_support_bounds(self._priors[vector].distribution)
                is_simplex = function.role == "monotonic"
                parameters[vector] = Parameter(
                    vector, dimension_name, "simplex" if is_simplex else "free", *bounds
                )
        dimensions, terms = dict(model.design.dimensions), []
        for name, function in self._functions.items():
            if values := _get_level_values(function.state):
                dimension = dimensions[function.dimensions[name]]
                dimensions[dimension.name] = replace(
                    dimension, axis_data=replace(dimension.axis_data, values=values)
                )
            distributions = [self._priors[vector].distribution for vector in function.dimensions]
            refs = find_refs(*(expr for item in distributions for expr in iter_argument_exprs(item)))
            slopes = iter_parameter_references(*(slope for slope, _ in function.slopes))
            terms.append(
                FunctionTerm(
                    name,
                    function.role,
                    tuple(function.dimensions),
                    tuple(dict.fromkeys(ref.name for ref in refs)),
                    tuple(slope.name for slope in slopes),
                )
            )
        priors = (*model.priors, *self._priors.values())
        return replace(
            model,
            parameters=parameters,
            priors=priors,
            functions=tuple(terms),
            design=replace(model.design, dimensions=dimensions),
        )


def _make_collision_error(vector: str, function: ExpandedFunction) -> MixlangError:
    message = f"`{vector}` names both the coefficients of `{function.call.function}(.)` and a parameter."
    return MixlangError(message, function.call.span, "give the function another name")


def _get_arguments(
    call: FunctionCall, name: str, counts: Sequence[int], meaning: str
) -> tuple[ResolvedExpr, ...]:
    """Return the entries of the argument `name` of the prior of `call`, whose count is among `counts`."""
    if len(items := call.hyperparameters.get(name, ())) not in counts:
        names = [
            f"{name}_{call.function}{k + 1 if counts[-1] > 1 else ''}" for k in range(min(counts[-1], 9))
        ]
        example = f"[{', '.join(names)}]" if names[1:] else "".join(names)
        raise MixlangError(
            f"The `{name}` of `{call.function}(.)` must have {format_count(counts[-1], 'value')}, {meaning}; "
            f"got {len(items)}.",
            call.prior_span,
            f"write {name}={example}, with a prior for each name" if names else f"remove `{name}`",
        )
    return items


def _build_scales(
    function: ExpandedFunction, build_scale: ScaleBuilder, name: str, count: int, meaning: str
) -> list[Expr]:
    """Return `count` values of the argument `name`. One value serves for all."""
    items = _get_arguments(function.call, name, [1, count], meaning)
    return ([build_scale(item, f"The `{name}` of `{function.spec.kind}`") for item in items] * count)[:count]


def _build_smooth_priors(function: ExpandedFunction, build_scale: ScaleBuilder) -> list[DistributionNode]:
    sds = _build_scales(function, build_scale, "sd", len(function.dimensions), "one for each penalty")
    return [DistributionCall("Normal", {"mu": Const(0.0), "sd": sd}) for sd in sds]


def _build_monotonic_priors(function: ExpandedFunction, build_scale: ScaleBuilder) -> list[DistributionNode]:
    alpha = _build_scales(function, build_scale, "alpha", len(function.coefficients), "one for each step")
    return [DistributionCall("Dirichlet", {"alpha": tuple(alpha)})]


def _get_level_values(state: BasisState) -> dict[str, Floats]:
    """Return the frequencies or, if it is exact, the scaled points of a process, for each predictor."""
    name, columns = "frequency", np.transpose(state.get("frequencies", []))
    if "points" in state:
        name, columns = "point", np.transpose(state["points"]) / state["scale"]
    return {f"{name}{k}[.]": column for k, column in enumerate(columns, 1)}


def _apply_function(function: str, *args: Expr | float) -> Expr:
    exprs: list[Expr] = [Const(float(arg)) if isinstance(arg, int | float) else arg for arg in args]
    return (
        reduce(lambda a, b: Apply(function, (a, b)), exprs)
        if function in "+*"
        else Apply(function, tuple(exprs))
    )


def _build_process_priors(function: ExpandedFunction, build_scale: ScaleBuilder) -> list[DistributionNode]:
    level_values = [Data(key) for key in _get_level_values(function.state)]
    count, smoothness = len(level_values), KERNEL_SMOOTHNESS[function.state["kernel"]]
    (sd,) = _build_scales(function, build_scale, "sd", 1, "the marginal sd")
    lengths = _build_scales(function, build_scale, "length", count, "one for each predictor")
    if "points" in function.state:
        return [GaussianProcessNode(sd, tuple(lengths), tuple(level_values), smoothness)]
    # Each variance is the spectral density at a frequency (Rasmussen and Williams 2006, section 4.2).
    pairs = zip(lengths, level_values, strict=True)
    radius = _apply_function(
        "+",
        *(_apply_function("^", _apply_function("*", length, frequency), 2) for length, frequency in pairs),
    )
    if isinf(smoothness):
        constant, decay = (2 * pi) ** (count / 2), _apply_function("exp", _apply_function("*", -0.5, radius))
    else:
        power = smoothness + count / 2
        constant = (4 * pi) ** (count / 2) * gamma(power) / gamma(smoothness) * (2 * smoothness) ** smoothness
        decay = _apply_function("^", _apply_function("+", 2 * smoothness, radius), -power)
    density = _apply_function("+", _apply_function("*", constant, *lengths, decay), SPECTRAL_JITTER)
    return [
        DistributionCall(
            "Normal", {"mu": Const(0.0), "sd": _apply_function("*", sd, _apply_function("sqrt", density))}
        )
    ]


_PRIOR_BUILDERS = {
    "smooth": _build_smooth_priors,
    "gp": _build_process_priors,
    "monotonic": _build_monotonic_priors,
}
