"""Assigns one prior to each parameter that a likelihood depends on, with the support that its use needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Literal

from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.common.messages import find_closest_name, format_list
from mixlang.compiler.elaborate.arguments import (
    DistributionBuilder,
    find_scale_parameters,
    get_display_name,
    iter_distribution_specs,
)
from mixlang.compiler.elaborate.dependence import DependenceBuilder
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.elaborate.level_covariance import LevelCovarianceBuilder, validate_correlated_priors
from mixlang.compiler.elaborate.ordered_members import build_ordered_members
from mixlang.compiler.elaborate.shrinkage import build_shrinkage_priors
from mixlang.compiler.elaborate.symbol_table import ParameterSymbol, SymbolTable
from mixlang.compiler.elaborate.truncation import get_support_bounds, truncate_distribution
from mixlang.compiler.limits import MAX_MULTIVARIATE_SIZE
from mixlang.compiler.resolve.declarations import DeclarationTarget
from mixlang.compiler.resolve.expressions import ResolvedCall, unwrap_definitions
from mixlang.compiler.resolve.program import (
    ResolvedPrior,
    ResolvedProgram,
    describe_missing_prior,
    report_all_missing,
)
from mixlang.compiler.resolve.shrinkage import SHRINKAGE_NAMES
from mixlang.ir.distributions import MVNormalNode
from mixlang.ir.expressions import Const
from mixlang.ir.model import Parameter, Prior, get_prior_dependencies
from mixlang.syntax import ast
from mixlang.syntax.identifiers import canonicalize_name


def find_simplex_sizes(resolved: ResolvedProgram) -> dict[str, int]:
    """Map each parameter of `resolved` with a vector of Dirichlet concentrations to its length."""
    return {
        prior.declaration.targets[0].canonical_name: len(vector.args)
        for prior in resolved.priors
        if prior.distribution.support_kind == "simplex"
        and "alpha" in prior.distribution.args
        and isinstance(vector := unwrap_definitions(prior.distribution.args["alpha"]), ResolvedCall)
        if vector.function == "vector"
    }


class PriorBuilder:
    """Builds the priors of the parameters in a symbol table, which grows as priors refer to new ones."""

    def __init__(
        self,
        resolved: ResolvedProgram,
        symbols: SymbolTable,
        dimensions: DimensionResolver,
        builder: DistributionBuilder,
        collector: DiagnosticCollector,
        matrices: Mapping[str, LabelledMatrix],
        structures: DependenceBuilder,
    ) -> None:
        self._structures = structures
        self._covariances = LevelCovarianceBuilder(matrices, dimensions)
        self._shrunk_names: dict[ast.Expr, list[str]] = {}  # by the distribution that they share
        self._resolved, self._symbols, self._dimensions = resolved, symbols, dimensions
        self._builder, self._collector = builder, collector
        self._priors_by_name = {
            t.canonical_name: (prior, t) for prior in resolved.priors for t in prior.declaration.targets
        }
        self._used_names: set[str] = set()
        self._symbols_without_prior: list[ParameterSymbol] = []
        self.priors: list[Prior] = []
        self.centered_names: list[str] = []

    def collect_priors(self) -> None:
        """Build the priors that the likelihoods reach. A joint prior waits for all its entries."""
        visited_count, pending = 0, dict[ResolvedPrior, None]()
        while True:
            for symbol in list(islice(self._symbols.by_name.values(), visited_count, None)):
                visited_count += 1
                with self._collector.catch_errors(symbol.span):
                    if prior := self._build_single_prior(symbol):
                        pending[prior] = None
            if visited_count < len(self._symbols.by_name):
                continue
            ready = [
                prior for prior in pending if all(map(self._get_target_symbols, prior.declaration.targets))
            ]
            if not pending:
                return
            for prior in ready or list(pending):
                del pending[prior]
                with self._collector.catch_errors(prior.declaration.span):
                    self._build_joint_prior(prior)

    def _get_target_symbols(self, target: DeclarationTarget) -> list[ParameterSymbol]:
        symbol = self._symbols.by_canonical_name.get(target.canonical_name)
        return [symbol] if symbol else self._symbols.expansions.get(target.canonical_name, [])

    def _build_single_prior(self, symbol: ParameterSymbol) -> ResolvedPrior | None:
        """Build the prior of `symbol`, or return it unbuilt if it is a joint prior."""
        if (
            entry := self._priors_by_name.get(symbol.canonical_name)
            or self._priors_by_name.get(canonicalize_name(symbol.source_parts))
        ) is None:
            self._symbols_without_prior.append(symbol)
            return None
        prior, target = entry
        self._used_names.add(target.canonical_name)
        self._validate_prior_role(symbol, prior, target)
        if prior.distribution.name in SHRINKAGE_NAMES:
            self._shrunk_names.setdefault(prior.declaration.right, []).append(symbol.name)
            return prior
        if prior.distribution.is_multivariate_normal or (
            prior.declaration.kind == "ordered" and not symbol.is_vector
        ):
            return prior
        dimension = self._symbols.get_dimension(symbol)
        self._builder.subject, self._builder.dimension = f"`{target.name}`", dimension
        distribution = self._builder.build_distribution(
            prior.distribution, symbol, self._dimensions.get_labels(dimension) if dimension else ()
        )
        if prior.declaration.kind == "ordered" and self._symbols.roles.get(symbol.name) == "thresholds":
            self._symbols.roles[symbol.name] = "ordered"
        if prior.declaration.kind == "ordered" or prior.distribution.support_kind == "simplex":
            self._symbols.roles.setdefault(
                symbol.name, "ordered" if prior.declaration.kind == "ordered" else "simplex"
            )
        if prior.declaration.kind == "centered":
            self.centered_names.append(symbol.name)
        covariance = self._covariances.build_covariance(prior.matrix, dimension)
        dependence = (
            self._structures.build_dependence(distribution, prior.dependence) if prior.dependence else None
        )
        self.priors.append(
            Prior(
                (symbol.name,),
                distribution,
                prior.declaration.span,
                covariance=covariance,
                dependence=dependence,
            )
        )
        return None

    def _validate_prior_role(
        self, symbol: ParameterSymbol, prior: ResolvedPrior, target: DeclarationTarget
    ) -> None:
        name, distribution, role = target.name, prior.distribution, self._symbols.roles.get(symbol.name)
        if (spec := distribution.spec) and (
            spec.point_masses
            or spec.is_custom
            or spec.support.kind == "decision"
            or (spec.is_joint and spec.variant_of)
        ):
            message = (
                f"`{spec.signature}` is a distribution of outcomes, and cannot be the prior of `{name}`."
            )
            raise MixlangError(message, distribution.span, "use another distribution")
        if role == "correlation" and (
            distribution.support_kind != "correlation"
            or target.index_variables
            or prior.declaration.kind != "independent"
        ):
            raise MixlangError(
                f"`{name}` is a correlation matrix.", distribution.span, f"write {name} ~ LKJCorr(2)"
            )
        if role != "correlation" and distribution.support_kind == "correlation":
            fix = f"use it as in diag(s1, s2) * {name} * diag(s1, s2); for one number write Uniform(-1, 1)"
            raise MixlangError(
                f"`{name}` has the prior of a matrix, but is not used as one.", target.span, fix
            )
        if role == "simplex" and distribution.support_kind != "simplex":
            fix = f"write {name} ~ Dirichlet(1)"
            raise MixlangError(
                f"`{name}` is a vector of probabilities that sum to 1.", distribution.span, fix
            )
        if distribution.support_kind == "simplex" and (
            role in ("ordered", "thresholds")
            or not symbol.is_vector
            or prior.declaration.kind != "independent"
        ):
            fix = f"use it as in Categorical({name}); for one probability write Beta(a, b)"
            raise MixlangError(
                f"`{name}` has a Dirichlet prior, but is not used as a simplex.", target.span, fix
            )
        if symbol.is_vector and not target.index_variables and distribution.support_kind != "simplex":
            message = f"`{name}` is a vector, but this is the prior of one number."
            raise MixlangError(message, target.span, f"write {name}[.] ~ ...")
        if target.index_variables and not symbol.is_vector:
            fix = f"write {name} ~ ..., or index it where it is used, as in {name}[g[i]]"
            raise MixlangError(
                f"`{name}` is one number, but this is the prior of a vector.", target.span, fix
            )
        if role in ("ordered", "thresholds") and distribution.is_multivariate_normal:
            raise MixlangError(
                f"The thresholds `{name}` cannot be in a stack.", target.span, f"write {name}[.] ~ ..."
            )
        if prior.declaration.kind == "ordered" and symbol.is_vector and len(prior.declaration.targets) > 1:
            fix = "order single numbers, as in ordered(m1, m2), or one vector, as in ordered(m[.])"
            raise MixlangError(
                f"`{name}` is a vector, so it cannot be ordered with others.", target.span, fix
            )
        pending = [distribution]
        while pending:
            child = pending.pop()
            pending += child.children
            if (
                child.has_zero_mass
                or child.is_censored
                or (not child.children and any(spec.is_discrete for spec in iter_distribution_specs(child)))
            ):
                message = (
                    f"`{get_display_name(child)}` cannot be the prior of `{name}`: parameters are continuous."
                )
                raise MixlangError(message, child.span, f"if `{name}` is an outcome, write {name}[i] ~ ...")

    def _build_joint_prior(self, prior: ResolvedPrior) -> None:
        declaration = prior.declaration
        if prior.distribution.name in SHRINKAGE_NAMES:
            if shrunk_names := self._shrunk_names.pop(declaration.right, None):
                self.priors += build_shrinkage_priors(
                    prior, shrunk_names, self._symbols, self._dimensions, self._builder
                )
            return
        entries = [
            (index, symbol)
            for index, target in enumerate(declaration.targets)
            for symbol in self._get_target_symbols(target)
        ]
        for index, symbol in entries:
            if self._priors_by_name.get(symbol.canonical_name, (prior,))[0] is not prior:
                message = f"`{symbol.name}` has two priors: its own, and this joint one."
                raise MixlangError(message, declaration.targets[index].span, "keep one of the two")
        if not all(map(self._get_target_symbols, declaration.targets)):
            # Report the unused entry only, and not the other parameters in its declaration.
            self._used_names.update(
                self._priors_by_name.keys() - {target.canonical_name for target in declaration.targets}
            )
            return
        names = tuple(symbol.name for _, symbol in entries)
        self._builder.subject = "the stack" if declaration.kind != "ordered" else format_list(names)
        self._builder.dimension = self._symbols.get_dimension(entries[0][1])
        if not 2 <= len(names) <= MAX_MULTIVARIATE_SIZE:
            message = (
                f"A joint prior has 2 to {MAX_MULTIVARIATE_SIZE} entries, but this one has {len(names):,}."
            )
            raise MixlangError(message, declaration.span, "give each an independent prior, such as N(0, sd)")
        if prior.distribution.has_members:
            self.priors.append(build_ordered_members(prior, names, self._builder))
            self.centered_names += (names[index] for index in sorted(declaration.centered_indices))
        elif declaration.kind == "ordered":
            self.priors.append(
                Prior(
                    names,
                    self._builder.build_distribution(prior.distribution),
                    declaration.span,
                    ordered=True,
                )
            )
        else:
            self.priors.append(
                Prior(
                    names,
                    self._builder.build_joint_distribution(prior.distribution, entries, names),
                    declaration.span,
                    covariance=self._covariances.build_covariance(prior.matrix, self._builder.dimension),
                )
            )

    def report_missing_and_unused(self, derived_only_symbols: Sequence[ParameterSymbol]) -> None:
        """Report missing priors, also of `derived_only_symbols`, and priors that no likelihood depends on."""
        unused_targets = {
            target.name: target
            for key, (_, target) in self._priors_by_name.items()
            if key not in self._used_names
        }
        missing = [
            *self._symbols_without_prior,
            *(e for e in derived_only_symbols if e.canonical_name not in self._priors_by_name),
        ]
        has_errors = bool(self._collector)  # an earlier error can hide a reference
        names = [":".join(symbol.source_parts) for symbol in missing]
        diagnostics: dict[str, Diagnostic] = {}
        for symbol, name in zip(missing, names, strict=True):
            siblings = self._symbols.expansions.get(canonicalize_name(symbol.source_parts), ())
            has_sibling_prior = any(other.canonical_name in self._priors_by_name for other in siblings)
            label = symbol.name if has_sibling_prior else name
            diagnostic = describe_missing_prior(
                self._resolved, label, symbol.is_vector, symbol.span, unused_targets
            )
            diagnostics.setdefault(label, diagnostic)
        report_all_missing(diagnostics, self._collector)
        for name, target in () if has_errors else unused_targets.items():
            closest_name = find_closest_name(name, names) or find_closest_name(name, self._symbols.by_name)
            fix = (
                f"did you mean `{closest_name}`?"
                if closest_name
                else "use it in the model, or remove its prior"
            )
            if self._symbols.expansions.get(target.canonical_name):
                fix = "each of its coded names has a prior of its own: remove this one"
            elif name in self._resolved.columns and not closest_name:
                fix = f"add `{name}` to a predictor; if it is an outcome, write {name}[i] ~ ..."
            self._collector.add(f"`{name}` has a prior, but no likelihood depends on it.", target.span, fix)

    def apply_scale_truncation(self) -> list[Prior]:
        """Return the priors, truncated at 0 for each parameter that is used as a scale."""
        scales, priors = find_scale_parameters(self._builder.deferred_constraints), []
        for prior in self.priors:
            with self._collector.catch_errors():
                if scale_names := [name for name in prior.names if name in scales]:
                    if (
                        isinstance(prior.distribution, MVNormalNode)
                        or len(scale_names) < len(prior.names)
                        or prior.members
                    ):
                        message = (
                            f"`{scale_names[0]}` is a scale, but its joint prior allows negative values."
                        )
                        raise MixlangError(message, prior.span, f"use exp({scale_names[0]}) as the scale")
                    if (
                        isinstance(upper := get_support_bounds(prior.distribution)[1], Const)
                        and upper.value <= 0
                    ):
                        message = f"`{scale_names[0]}` is a scale, but its prior allows no positive value."
                        raise MixlangError(message, prior.span, "give it a prior such as Exp(1)")
                    prior = replace(
                        prior,
                        distribution=truncate_distribution(prior.distribution, Const(0.0), None, prior.span),
                    )
            priors.append(prior)
        with self._collector.catch_errors():
            validate_correlated_priors(priors)
        return priors

    def build_parameters(self, priors: Sequence[Prior]) -> dict[str, Parameter]:
        """Return the IR parameters, with bounds from the supports of `priors`."""
        kinds: dict[str | None, Literal["free", "ordered", "simplex", "correlation"]]
        kinds = {
            None: "free",
            "thresholds": "free",
            "ordered": "ordered",
            "simplex": "simplex",
            "correlation": "correlation",
        }
        bounds = {name: get_support_bounds(prior.distribution) for prior in priors for name in prior.names}
        return {
            name: Parameter(
                name,
                self._symbols.get_dimension(symbol),
                kinds[self._symbols.roles.get(name)],
                *bounds[name],
                symbol.description,
            )
            for name, symbol in self._symbols.by_name.items()
        }


def sort_priors_topologically(priors: Sequence[Prior]) -> tuple[Prior, ...]:
    """Return `priors` with each after those that it depends on. Raise if they form a cycle."""
    indices: Mapping[str, int] = {name: index for index, prior in enumerate(priors) for name in prior.names}
    graph = {
        index: [indices[name] for name in get_prior_dependencies(prior)] for index, prior in enumerate(priors)
    }
    try:
        return tuple(priors[index] for index in TopologicalSorter(graph).static_order())
    except CycleError as error:
        first, *others = (priors[index] for index in error.args[1][:-1])
        through = f", through {format_list([prior.names[0] for prior in others])}" if others else ""
        message = f"The prior of `{first.names[0]}` depends on itself{through}."
        raise MixlangError(message, first.span, "give one of them a prior made of numbers") from None
