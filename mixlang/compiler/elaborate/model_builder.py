"""Runs the elaboration passes, which share one symbol table, and assembles their output into the IR."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod

import numpy as np

from mixlang.common.diagnostic_collector import DiagnosticCollector, LimitExceededError
from mixlang.common.errors import MixlangError
from mixlang.compiler.elaborate.arguments import DeferredConstraint, DistributionBuilder
from mixlang.compiler.elaborate.dependence import DependenceBuilder, apply_marginal_sd
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.elaborate.likelihoods import build_likelihood
from mixlang.compiler.elaborate.linear_expansion import ExpandedPredictor, LinearExpander
from mixlang.compiler.elaborate.name_collisions import rename_colliding_coefficients
from mixlang.compiler.elaborate.priors import PriorBuilder, find_simplex_sizes, sort_priors_topologically
from mixlang.compiler.elaborate.symbol_table import SymbolTable
from mixlang.compiler.limits import MAX_PARAMETER_ELEMENTS
from mixlang.compiler.resolve.expressions import LevelIndex
from mixlang.compiler.resolve.program import ResolvedProgram
from mixlang.ir.design_spec import DesignSpec
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import AxisData, Data, Expr, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, DerivedQuantity, Design, Dimension, Likelihood, Parameter, Prior
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.syntax.ast import Program


@dataclass(frozen=True, eq=False)
class Elaboration:
    """A model without effect roles, centering shifts or warnings, and the inputs of the analysis passes."""

    model: CheckedModel
    predictors: Sequence[ExpandedPredictor]
    deferred_constraints: Sequence[DeferredConstraint]
    centered_names: Sequence[str]


class ModelBuilder:
    """Builds the IR of one resolved program."""

    def __init__(
        self,
        program: Program,
        resolved: ResolvedProgram,
        evaluator: DataEvaluator,
        collector: DiagnosticCollector,
        *,
        has_outcomes: bool,
    ) -> None:
        self._program, self._resolved, self._evaluator = program, resolved, evaluator
        self._collector, self._has_outcomes = collector, has_outcomes
        self._dimensions = DimensionResolver(evaluator, collector)
        self._symbols = SymbolTable(evaluator, self._dimensions, find_simplex_sizes(resolved))
        self._expander = LinearExpander(evaluator, self._dimensions, self._symbols)
        self._builder = DistributionBuilder(
            evaluator, self._symbols, self._expander, has_outcomes=has_outcomes
        )

    def build_model(self) -> Elaboration:
        """Build the likelihoods, priors, derived quantities and design, or raise the collected errors."""
        self._expand_coded_terms()
        likelihoods = tuple(self._build_likelihoods())
        self._dimensions.validate_cell_count(likelihoods[0].span if likelihoods else None)

        functions = self._expander.functions
        with self._collector.catch_errors():
            functions.build_priors(
                self._resolved, lambda expr, text: self._builder.build_argument(expr, "scale", text, None)
            )
        prior_builder = PriorBuilder(
            self._resolved,
            self._symbols,
            self._dimensions,
            self._builder,
            self._collector,
            self._program.matrices,
            DependenceBuilder(self._evaluator, self._dimensions, self._symbols, self._builder),
        )
        prior_builder.collect_priors()
        # Taken before the derived quantities add symbols and predictors that no likelihood depends on.
        predictors = list({predictor.linear: predictor for predictor in self._expander.predictors}.values())
        reachable_count = len(self._symbols.by_name)
        derived = list(self._build_derived_quantities())
        prior_builder.report_missing_and_unused(
            list(islice(self._symbols.by_name.values(), reachable_count, None))
        )
        priors = prior_builder.apply_scale_truncation()
        self._collector.raise_if_errors()
        priors = list(map(apply_marginal_sd, priors))

        model = self._assemble_model(
            likelihoods, sort_priors_topologically(priors), prior_builder.build_parameters(priors), derived
        )
        model = functions.attach_functions(model)
        _validate_parameter_count(model)
        return Elaboration(
            model, predictors, self._builder.deferred_constraints, prior_builder.centered_names
        )

    def _expand_coded_terms(self) -> None:
        """Declare the coded coefficients first, since any prior or definition may refer to them."""
        references = self._resolved.term_binder.references
        with self._collector.catch_errors():
            rename_colliding_coefficients(references, self._evaluator)
        self._collector.raise_if_errors()
        index_uses = []
        for reference in references:
            with self._collector.catch_errors(reference.span):
                index_uses += [
                    (symbol.canonical_name, LevelIndex(reference.canonical_name), reference.span)
                    for symbol, _ in self._symbols.expand_term(reference)
                    if symbol.coded_parts and symbol.is_vector
                ]
        self._collector.raise_if_errors()
        self._dimensions.unify_dimensions([*index_uses, *self._resolved.index_uses])
        self._collector.raise_if_errors()

    def _build_likelihoods(self) -> Iterator[Likelihood]:
        structures = DependenceBuilder(self._evaluator, self._dimensions, self._symbols, self._builder)
        for likelihood in self._resolved.likelihoods:
            with self._collector.catch_errors(likelihood.span):
                built = build_likelihood(
                    likelihood,
                    self._evaluator,
                    self._dimensions,
                    self._builder,
                    has_outcomes=self._has_outcomes,
                )
                yield structures.add_dependence(built, likelihood.dependence)

    def _build_derived_quantities(self) -> Iterator[DerivedQuantity]:
        for target, body in self._resolved.reported_definitions.items():
            with self._collector.catch_errors(target.span):
                expr = self._expander.expand_definition(body)
                is_vector = bool(target.index_variables)
                dimension = self._dimensions.find_dimension(target.canonical_name) if is_vector else None
                if is_vector and dimension is None:
                    message = f"The levels of `{target.name}` cannot be inferred."
                    fix = f"use it with a column, as in {target.name}[g[i]]"
                    raise MixlangError(message, target.span, fix)
                if target.name in self._symbols.by_name:
                    message = f"`{target.name}` names two things: a coded column, and this definition."
                    raise MixlangError(message, target.span, "give the definition another name")
                if expr is not None:
                    yield DerivedQuantity(target.name, expr, dimension)

    def _assemble_model(
        self,
        likelihoods: tuple[Likelihood, ...],
        priors: tuple[Prior, ...],
        parameters: dict[str, Parameter],
        derived: Sequence[DerivedQuantity],
    ) -> CheckedModel:
        dimensions = self._build_dimensions(priors, parameters, derived)
        rows, design_spec = self._build_rows(likelihoods)
        state = self._evaluator.transform_state
        return CheckedModel(
            self._program,
            self._evaluator.table,
            Design(rows, dimensions),
            parameters,
            priors,
            likelihoods,
            derived=tuple(
                quantity for quantity in derived if quantity.dimension is None or find_refs(quantity.expr)
            ),
            rows_filtered=state["rows_filtered"],
            rows_dropped=state["rows_dropped"],
            transform_state=state,
            design_spec=design_spec,
        )

    def _build_dimensions(
        self, priors: Sequence[Prior], parameters: dict[str, Parameter], derived: Sequence[DerivedQuantity]
    ) -> dict[str, Dimension]:
        exprs: dict[str | None, list[Expr]] = defaultdict(list)
        for prior in priors:
            exprs[parameters[prior.names[0]].dimension] += iter_argument_exprs(prior.distribution)
            exprs[parameters[prior.names[0]].dimension] += map(
                Data, prior.dependence.keys if prior.dependence else ()
            )
        for quantity in derived:
            exprs[quantity.dimension].append(quantity.expr)
        return {name: self._dimensions.build_dimension(name, exprs[name]) for name in self._dimensions.names}

    def _build_rows(self, likelihoods: Sequence[Likelihood]) -> tuple[AxisData, DesignSpec]:
        """Return the row-wise arrays that `likelihoods` read, and the spec that rebuilds them on new data."""
        outcome_keys: list[str] = []
        flags: list[Expr] = []
        arguments: list[Expr] = []
        for likelihood in likelihoods:
            outcome_keys += filter(
                None, (*likelihood.outcomes, likelihood.log_jacobian, *likelihood.row_keys)
            )
            flags += likelihood.distribution.own_exprs if likelihood.distribution.is_censored else ()
            arguments += iter_argument_exprs(likelihood.distribution.uncensored)
            arguments += map(Data, likelihood.dependence.keys if likelihood.dependence else ())
        flag_keys, argument_keys = _find_data_keys(flags), _find_data_keys(arguments)
        # Prediction and simulation do not need these columns.
        optional_keys = [key for key in (*outcome_keys, *flag_keys) if key not in argument_keys]
        if self._has_outcomes:
            rows = self._dimensions.build_row_data([*arguments, *map(Data, optional_keys)])
        else:
            rows = self._dimensions.build_row_data(arguments)
            rows = replace(rows, values={**rows.values, **dict.fromkeys(optional_keys, np.zeros(rows.size))})
        self._collector.raise_if_errors()
        return rows, self._dimensions.build_design_spec(
            outcome_keys=frozenset(outcome_keys).intersection(optional_keys),
            censoring_keys=frozenset(flag_keys).intersection(optional_keys),
        )


def _find_data_keys(exprs: Iterable[Expr]) -> dict[str, None]:
    return {node.key: None for expr in exprs for node in walk_expression(expr) if isinstance(node, Data)}


def _validate_parameter_count(model: CheckedModel) -> None:
    if (count := sum(prod(model.get_shape(name)) for name in model.parameters)) > MAX_PARAMETER_ELEMENTS:
        largest = max(
            model.priors, key=lambda prior: len(prior.names) * prod(model.get_shape(prior.names[0]))
        )
        message = f"The model has {count:,} parameter elements; the limit is {MAX_PARAMETER_ELEMENTS:,}."
        fix = "let fewer terms vary over the column with the most levels"
        raise LimitExceededError(message, largest.span, fix)
