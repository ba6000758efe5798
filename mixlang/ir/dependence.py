"""Dependence between the residuals of a likelihood's rows, which form independent series."""

from dataclasses import dataclass
from typing import ClassVar

from mixlang.ir.expressions import Apply, Const, Expr


class BaseResidualStructure:
    """The capabilities of every structure of the residuals within a series."""

    # The structure correlates residual / scale. Otherwise the scale is that of the innovations.
    is_standardized: ClassVar[bool] = True
    loo_condition: ClassVar[str] = "all other rows"  # of its series, on which `loo` conditions a row
    predicts_one_step: ClassVar[bool] = False  # a prediction at a fitted time is given the earlier rows

    @property
    def display_name(self) -> str:
        """Return the name of the structure, as users write it."""
        return type(self).__name__.removesuffix("Structure")

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """Return the scalar arguments."""
        return ()

    @property
    def unit_interval_exprs(self) -> tuple[Expr, ...]:
        """Return the arguments that must be between -1 and 1."""
        return ()

    @property
    def lag_coefficients(self) -> tuple[Expr, ...]:
        """Return the coefficients of the earlier residuals, if a few determine the next one's mean."""
        return ()

    @property
    def correlation_name(self) -> str | None:
        """Return the name of a correlation matrix whose indices are the codes of the times."""
        return None


@dataclass(frozen=True)
class ArmaStructure(BaseResidualStructure):
    """`r[t] = sum(ar[k] * r[t - k]) + e[t] + sum(ma[k] * e[t - k])`, with zeros before the first row."""

    ar: tuple[Expr, ...]
    ma: tuple[Expr, ...]
    is_standardized: ClassVar[bool] = False
    loo_condition: ClassVar[str] = "the earlier rows"
    predicts_one_step: ClassVar[bool] = True

    @property
    def display_name(self) -> str:
        return "AR" * bool(self.ar) + "MA" * bool(self.ma)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.ar, *self.ma)

    @property
    def lag_coefficients(self) -> tuple[Expr, ...]:
        return () if self.ma else self.ar


@dataclass(frozen=True)
class StationaryArmaStructure(ArmaStructure):
    """An ARMA process with at most one lag of each kind, which starts from its stationary distribution."""

    is_standardized: ClassVar[bool] = True
    loo_condition: ClassVar[str] = BaseResidualStructure.loo_condition
    predicts_one_step: ClassVar[bool] = False

    @property
    def display_name(self) -> str:
        return f"Stationary{super().display_name}"

    @property
    def unit_interval_exprs(self) -> tuple[Expr, ...]:
        return self.exprs


@dataclass(frozen=True)
class CompoundSymmetryStructure(BaseResidualStructure):
    """The correlation `rho` between any two rows of a series."""

    rho: Expr

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.rho,)


@dataclass(frozen=True)
class UnstructuredStructure(BaseResidualStructure):
    """One entry of the matrix `correlation` for each pair of times."""

    correlation: str

    @property
    def correlation_name(self) -> str:
        return self.correlation


type ResidualStructure = ArmaStructure | CompoundSymmetryStructure | UnstructuredStructure


@dataclass(frozen=True)
class RowDependence:
    """`structure` within each series. The keys name each row's time and series code in `AxisData.values`."""

    structure: ResidualStructure
    time_key: str
    series_key: str
    time_name: str
    series_name: str | None  # None if all rows form one series

    @property
    def keys(self) -> tuple[str, str]:
        """Return the keys of the series and of the time."""
        return self.series_key, self.time_key

    def build_conditional_sd(self, marginal_sd: Expr) -> Expr:
        """Return the sd given both neighbours of a value with `marginal_sd`, under an AR of one lag."""
        square, one = Apply("*", (self.structure.exprs[0],) * 2), Const(1.0)
        ratio = Apply("/", (Apply("-", (one, square)), Apply("+", (one, square))))
        return Apply("*", (marginal_sd, Apply("sqrt", (ratio,))))

    @property
    def description(self) -> str:
        """Return the structure and its columns as text: "AR residuals over time within subject"."""
        within = f" within {self.series_name}" if self.series_name else ""
        return f"{self.structure.display_name} residuals over {self.time_name}{within}"
