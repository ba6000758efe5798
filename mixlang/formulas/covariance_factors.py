"""Writes two factorisations of a group term's covariance: a reduced rank, and rstanarm's `decov`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mixlang.formulas.model_matrix import DesignColumn
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.priors import PriorMatcher, PriorSelector, add_prior_bounds
from mixlang.formulas.variables import VariableRegistry
from mixlang.syntax.printer import format_number


@dataclass
class FactorWriter:
    """Accumulates the statements and hyperpriors of factorised covariances."""

    variables: VariableRegistry
    names: NameAllocator
    priors: PriorMatcher
    statements: list[str] = field(default_factory=list)
    hyperpriors: list[tuple[str, str]] = field(default_factory=list)

    def _allocate_name(self, stem: str) -> str:
        return format_name(*self.names.allocate_parameter_name(self.names.allocate_column_name(stem)))

    def write_variance_shares(
        self, group: str, sds: Sequence[str], sd_prior: str, concentration: float
    ) -> None:
        """Define the `sds` of `group` by their root mean square, with `sd_prior`, and shares of variance."""
        stem, count = group.replace(":", "_"), len(sds)
        scale, shares = self._allocate_name(f"tau_{stem}"), self._allocate_name(f"shares_{stem}")
        self.statements += (
            f"{sd} = {scale} * sqrt({count} * {shares}[{index}])" for index, sd in enumerate(sds, 1)
        )
        concentrations = ", ".join([format_number(concentration)] * count)
        self.hyperpriors += [(scale, sd_prior), (f"{shares}[.]", f"Dirichlet([{concentrations}])")]

    def write_reduced_rank_term(
        self,
        columns: Sequence[DesignColumn],
        grouping: Sequence[str],
        rank: int,
        selector: PriorSelector,
        suffix: str,
        scale: float,
    ) -> str:
        """Return the effects of `columns` by `grouping`, as triangular loadings on `rank` latent factors.

        `selector` finds the loadings' prior, whose default has the `scale`, and `suffix` ends each name.
        """
        stem, index = "_".join(grouping) + suffix, ", ".join(f"{format_name(x)}[i]" for x in grouping)
        factors = [self._allocate_name(f"factor{k + 1}_{stem}") for k in range(rank)]
        self.statements += (f"{factor}[.] ~ N(0, 1)" for factor in factors)
        prior = self.priors.assign_prior(selector, f"t(3, 0, {format_number(scale)})")
        terms = []
        for row, column in enumerate(columns):
            label = f"{column.label.replace(':', '_')}_{stem}"
            loadings = [self._allocate_name(f"loading{k + 1}_{label}") for k in range(min(row + 1, rank))]
            # A positive diagonal fixes the sign of each factor.
            self.hyperpriors += (
                (name, add_prior_bounds(prior, "0" * (k == row), "")) for k, name in enumerate(loadings)
            )
            effect, sd = self._allocate_name(f"r_{label}"), self._allocate_name(f"sd_{label}")
            products = (f"{name} * {factor}[j]" for name, factor in zip(loadings, factors, strict=False))
            self.statements += [
                f"{effect}[j] = {' + '.join(products)}",
                f"{sd} = sqrt({' + '.join(f'{name}^2' for name in loadings)})"
                if row
                else f"{sd} = {loadings[0]}",
            ]
            terms.append(" * ".join([f"{effect}[{index}]", *self._format_multipliers(column)]))
        return " + ".join(terms)

    def _format_multipliers(self, column: DesignColumn) -> list[str]:
        """Format the row's value of each variable or contrast whose product is `column`."""
        return [
            variable.row_reference
            if weights is None
            else f"{format_name(self.variables.define_coded_column(variable, name, weights))}[i]"
            for name, (variable, weights) in zip(column.parts, column.factors, strict=True)
        ]
