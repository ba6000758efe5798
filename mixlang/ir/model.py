"""A model that has been checked against its data. Every later stage reads this and nothing earlier."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from mixlang.common.errors import Diagnostic, Span
from mixlang.data.levels import drop_unused_table_levels
from mixlang.data.table import Table
from mixlang.ir.bases import FunctionTerm
from mixlang.ir.dependence import RowDependence
from mixlang.ir.design_spec import DesignSpec, TransformState, create_empty_state
from mixlang.ir.distributions import DistributionNode, MVNormalNode, iter_argument_exprs
from mixlang.ir.expressions import Apply, AxisData, Expr, Ref, find_refs
from mixlang.ir.level_covariance import LevelCovariance
from mixlang.syntax.ast import Program


@dataclass(frozen=True, eq=False)
class Dimension:
    """The levels that vectors run over: a grouping factor's, or 1, 2, ... for thresholds and simplexes."""

    name: str
    labels: tuple[str, ...]
    axis_data: AxisData  # the level-wise columns and parent codes that priors and definitions use


@dataclass(frozen=True)
class Parameter:
    """A scalar, a vector over a dimension, or a correlation matrix over a dimension twice.

    Coded terms are expanded: `C` is the scalars `C1`, `C2`; `C:L` the vectors `C1:L`, `C2:L`.
    `lower` and `upper` are the support of the prior as applied: under a centred one, `bound - shift`.
    """

    name: str
    dimension: str | None = None
    kind: Literal["free", "ordered", "simplex", "correlation"] = "free"
    lower: Expr | None = None
    upper: Expr | None = None
    description: str = ""  # what a coded name stands for: "A = a"


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """The normal priors of the scalars `names` in vector form, which is cheaper to sample."""

    names: tuple[str, ...]
    dimension: str  # one level for each of `names`
    sd: Expr  # along `dimension`
    shares: str | None = None  # the simplex of an `R2D2`


@dataclass(frozen=True)
class Prior:
    """The distribution of a parameter (of each element), of a multivariate group, or of `ordered(m1, m2)`.

    Truncation that follows from use is explicit in `distribution`. The expressions of a vector's prior run
    along its dimension.
    """

    names: tuple[str, ...]
    distribution: DistributionNode
    span: Span | None
    ordered: bool = False  # the scalars in `names` increase, and each has the distribution
    shift: Expr | None = None  # `centered`: the distribution is that of the parameter plus this scalar
    # The prior of each name, if ordered ones differ. The shifted values increase; `distribution` is then
    # the equal mixture of the members' distributions, which serves for starting points only.
    members: tuple[Prior, ...] = ()
    covariance: LevelCovariance | None = None  # between the levels, which are otherwise independent
    dependence: RowDependence | None = None  # between the levels; `distribution` is then the marginal one
    shrinkage: Shrinkage | None = None  # shared by the coefficients of a `Horseshoe` or an `R2D2`


@dataclass(frozen=True)
class Likelihood:
    """The distribution of `outcomes`, which are keys in `Design.rows`. Categories are coded 0, 1, ..."""

    name: str  # the outcome as written, without its index: "height", "log(rt)"
    outcomes: tuple[str, ...]
    distribution: DistributionNode
    span: Span | None
    columns: tuple[str, ...]  # the table's columns that the outcome is made of
    categories: tuple[str, ...] = ()  # labels of a categorical or ordinal outcome
    log_jacobian: str | None = None  # key of log |d outcome / d column|, for a monotone function of a column
    # If set, `distribution` gives each row's mean and scale, but the rows are not independent draws from it.
    dependence: RowDependence | None = None
    # Keys in `Design.rows`, which `ir.row_weights` combines. An excluded row holds placeholder values.
    weight: str | None = None  # multiplies each row's log density
    condition: str | None = None  # 0 where the row is excluded
    missing: str | None = None  # 1 where the outcome is imputed
    is_auxiliary: bool = False  # it models a predictor, so predictions and criteria omit it by default

    @property
    def row_keys(self) -> tuple[str, ...]:
        """Return those of the keys `weight`, `condition` and `missing` that are set."""
        return tuple(filter(None, (self.weight, self.condition, self.missing)))


@dataclass(frozen=True)
class PopulationEffect:
    """A coefficient that `fixef` reports under `label`."""

    label: str
    ref: Ref  # a scalar, or one element of a vector


@dataclass(frozen=True)
class GroupEffect:
    """A vector that is pooled: its deviations are `(parameter - location) * multiplier`."""

    parameter: str
    group: str  # the key in `ranef` and `VarCorr`
    term: str
    location: Expr  # along the parameter's dimension
    sd: Expr | None  # scale of the deviations, multiplier included; None if the prior has no scale
    multiplier: Expr | None = None  # the scalar `tau` that every use of `z` has, in `tau * z[g[i]]`
    population_label: str | None = None  # label of the population effect that it varies


@dataclass(frozen=True)
class DerivedQuantity:
    """A scalar or level-wise definition that depends on parameters, reported beside them."""

    name: str
    expr: Expr
    dimension: str | None = None


@dataclass(frozen=True, eq=False)
class Design:
    """The arrays that a model's expressions name, for the fitted rows or for new ones.

    On new rows the fitted levels of a dimension keep their indices, and new levels follow them.
    """

    rows: AxisData
    dimensions: Mapping[str, Dimension]

    def get_axis_data(self, dimension: str | None) -> AxisData:
        """Return the arrays along `dimension`, or an empty axis of length 1 for None."""
        return AxisData(1) if dimension is None else self.dimensions[dimension].axis_data


@dataclass(frozen=True, eq=False)
class CheckedModel:
    """The parameters, priors, likelihoods and design arrays of a program on one table."""

    program: Program
    table: Table  # the used columns on the fitted rows
    design: Design
    parameters: Mapping[str, Parameter]  # in order of reporting
    priors: tuple[Prior, ...]  # each after those of the parameters that it refers to
    likelihoods: tuple[Likelihood, ...]
    population_effects: tuple[PopulationEffect, ...] = ()
    group_effects: tuple[GroupEffect, ...] = ()
    derived: tuple[DerivedQuantity, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    rows_filtered: int = 0  # by `where`
    rows_dropped: int = 0  # by `missing drop`
    transform_state: TransformState = field(default_factory=create_empty_state)
    design_spec: DesignSpec = field(default_factory=DesignSpec)  # for `model_data.new_data.build_design`
    functions: tuple[FunctionTerm, ...] = ()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"table": self.export_table()}

    @property
    def outcome_columns(self) -> set[str]:
        """Return the table's columns that any outcome reads."""
        return {name for likelihood in self.likelihoods for name in likelihood.columns}

    @property
    def basis_coefficients(self) -> set[str]:
        """Return the names of the coefficient vectors of `functions`."""
        return {name for function in self.functions for name in function.coefficients}

    @property
    def response_likelihoods(self) -> tuple[Likelihood, ...]:
        """Return the likelihoods that are not auxiliary, or all of them if each is."""
        return tuple(each for each in self.likelihoods if not each.is_auxiliary) or self.likelihoods

    def export_table(self) -> Table:
        """Return `table` as it may leave the process: without unused levels or a non-integer index."""
        return drop_unused_table_levels(self.table, self.outcome_columns).drop_index_labels()

    def get_shape(self, name: str) -> tuple[int, ...]:
        """Return the array shape of the parameter `name`."""
        parameter = self.parameters[name]
        if parameter.dimension is None:
            return ()
        size = len(self.design.dimensions[parameter.dimension].labels)
        return (size, size) if parameter.kind == "correlation" else (size,)


def get_prior_dependencies(prior: Prior) -> list[str]:
    """Return the names of the parameters that `prior` refers to, with repetitions."""
    names = [
        ref.name for ref in find_refs(*iter_argument_exprs(prior.distribution), *filter(None, [prior.shift]))
    ]
    names += (name for member in prior.members for name in get_prior_dependencies(member))
    return [*names, prior.distribution.correlation] if isinstance(prior.distribution, MVNormalNode) else names


def get_centered_parameter(model: CheckedModel, prior: Prior) -> Parameter:
    """Return the first parameter of `prior` in `model`, with the bounds of its value plus `prior.shift`."""
    parameter = model.parameters[prior.names[0]]
    if prior.shift is None:
        return parameter
    lower, upper = (x.args[0] if isinstance(x, Apply) else None for x in (parameter.lower, parameter.upper))
    return replace(parameter, lower=lower, upper=upper)


def collect_model_exprs(model: CheckedModel) -> list[Expr]:
    """Return the distinct arguments of the likelihoods and priors of `model`."""
    distributions = (
        *(statement.distribution for statement in model.likelihoods),
        *(statement.distribution for statement in model.priors),
    )
    return list(
        dict.fromkeys(expr for distribution in distributions for expr in iter_argument_exprs(distribution))
    )
