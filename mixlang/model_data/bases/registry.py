"""The kinds of basis, by their names in equations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mixlang.common.arrays import Floats
from mixlang.ir.bases import FunctionRole, OptionValue
from mixlang.model_data.bases import monotonic, processes, regression, smooths
from mixlang.model_data.bases.inputs import BasisInput, BasisRequest, BasisState


@dataclass(frozen=True)
class BasisKind:
    """A basis. With a `role` it is the prior of a function, and otherwise a function of data.

    The state of a prior has `blocks`, the length of each coefficient vector, and optionally `slope_count`.
    """

    learn: Callable[[BasisRequest], BasisState]
    evaluate: Callable[[BasisState, Sequence[BasisInput]], Floats]
    options: tuple[str, ...]  # its arguments that are constants
    role: FunctionRole | None = None
    hyperparameters: tuple[str, ...] = ()  # its arguments that may be parameters
    count_columns: Callable[[BasisRequest], int] | None = None  # from the options alone
    get_fixed_options: Callable[[BasisState], dict[str, OptionValue]] | None = None  # that reproduce a state
    is_univariate: bool = False


_SPLINE_OPTIONS = ("k", "basis")
BASIS_KINDS: Mapping[str, BasisKind] = {
    "Spline": BasisKind(
        smooths.learn_spline, smooths.evaluate_smooth, _SPLINE_OPTIONS, "smooth", ("sd", "slope")
    ),
    "TensorSpline": BasisKind(
        smooths.learn_tensor_spline, smooths.evaluate_smooth, _SPLINE_OPTIONS, "smooth", ("sd", "slope")
    ),
    "GP": BasisKind(
        processes.learn_process,
        processes.evaluate_process,
        ("k", "c", "kernel", "scale", "distinct"),
        "gp",
        ("sd", "length"),
    ),
    "Monotonic": BasisKind(
        monotonic.learn_steps, monotonic.evaluate_steps, (), "monotonic", ("alpha",), is_univariate=True
    ),
    "poly": BasisKind(
        regression.learn_polynomials,
        regression.evaluate_polynomials,
        ("degree", "raw", "centers", "norms"),
        count_columns=regression.count_polynomial_columns,
        get_fixed_options=regression.get_recurrence_options,
        is_univariate=True,
    ),
    "bs": BasisKind(
        regression.learn_b_splines,
        regression.evaluate_b_splines,
        ("df", "knots", "degree", "intercept", "boundary"),
        count_columns=regression.count_b_spline_columns,
        get_fixed_options=regression.get_knot_options,
        is_univariate=True,
    ),
    "ns": BasisKind(
        regression.learn_natural_splines,
        regression.evaluate_natural_splines,
        ("df", "knots", "intercept", "boundary"),
        count_columns=regression.count_natural_spline_columns,
        get_fixed_options=regression.get_knot_options,
        is_univariate=True,
    ),
}
DATA_BASES = tuple(name for name, kind in BASIS_KINDS.items() if kind.role is None)
FUNCTION_PRIORS = tuple(name for name, kind in BASIS_KINDS.items() if kind.role)
