"""Writes linear predictors, and collects their group effects into blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mixlang.common.errors import MixlangError
from mixlang.compiler.limits import MAX_MULTIVARIATE_SIZE
from mixlang.formulas.covariance_factors import FactorWriter
from mixlang.formulas.default_priors import (
    DEFAULT_PRIOR_SCALE,
    ResponseScale,
    format_intercept_prior,
    format_slope_priors,
)
from mixlang.formulas.group_structures import StructureWriter
from mixlang.formulas.grouping_options import GroupingOptions
from mixlang.formulas.model_matrix import (
    CodedTerm,
    DesignColumn,
    build_coded_terms,
    find_colliding_factors,
    get_coded_names,
)
from mixlang.formulas.name_allocator import NameAllocator, append_suffix, format_name
from mixlang.formulas.priors import PriorMatcher, PriorSelector
from mixlang.formulas.shrinkage import ShrinkageWriter
from mixlang.formulas.special_terms import get_usage
from mixlang.formulas.special_writer import SpecialTermWriter, TermContext
from mixlang.formulas.term_algebra import GroupTerms, RightSide
from mixlang.formulas.variables import VariableRegistry, unwrap_factor_call
from mixlang.syntax.identifiers import NameParts
from mixlang.syntax.printer import Precedence, format_number, format_operand

# With more sds, Sigma is left undefined and the compiler derives it.
_MAX_EXPLICIT_SDS = 3


@dataclass(frozen=True)
class PredictorFormula:
    """The formula of one distributional parameter."""

    dpar: str | None  # brms's name for it; None for the mean
    name: str  # the model's name for it
    right: RightSide
    response_scale: ResponseScale
    intercept_prior: str | None = None  # if not brms's for a mean
    has_thresholds: bool = False
    # Maps the intercept's name, its prior and whether there are slopes to the statements that replace it.
    write_intercept_priors: Callable[[str, str, bool], list[tuple[str, str]]] | None = None
    is_nonlinear: bool = False  # a parameter of an expression: its scale is unknown, so its slopes are flat
    resp: str | None = None  # brms's name for the response, if there are several
    sd_scale: float = DEFAULT_PRIOR_SCALE  # of the default prior of its group effects' sds

    @property
    def suffix(self) -> str:
        """Return the suffix of this predictor's coefficient names, which is empty for the only mean."""
        return f"_{self.name}" if self.dpar else self.name.removeprefix("mu") if self.resp else ""


@dataclass
class _GroupEffectBlock:
    """Group effect vectors with a joint prior, each paired with the name of its sd."""

    group: str
    correlated: bool
    options: GroupingOptions
    vectors: list[tuple[NameParts, NameParts]] = field(default_factory=list)
    coded_vectors: list[tuple[NameParts, NameParts]] = field(default_factory=list)  # one for each column
    size: int = 0


@dataclass(frozen=True)
class _BlockMember:
    """One coded group term, with its block, its predictor and the stem of its name."""

    block: _GroupEffectBlock
    predictor: PredictorFormula
    effect: CodedTerm
    stem: NameParts


class PredictorWriter:
    """Writes each linear predictor and accumulates the priors of its coefficients."""

    def __init__(
        self,
        variables: VariableRegistry,
        names: NameAllocator,
        priors: PriorMatcher,
        right_sides: Sequence[RightSide],
        data2: Mapping[str, object] | None = None,
    ) -> None:
        self.structures = StructureWriter(variables, names, priors, data2)
        self._factors = FactorWriter(variables, names, priors)
        self.shrinkage = ShrinkageWriter(names, len(variables.table))
        self._variables, self._names, self._priors = variables, names, priors
        groupings = (expr for right in right_sides for group in right.groups for expr in group.grouping)
        self._groupings = {variables.ensure_grouping_column(expr) for expr in dict.fromkeys(groupings)}
        self._special_terms = SpecialTermWriter(variables, names, priors, right_sides)
        predictors = dict.fromkeys(
            variables.get_variable(expr) for right in right_sides for expr in right.get_predictors()
        )
        self._colliding = find_colliding_factors(predictors) | self._special_terms.split_factors
        for variable in predictors.keys() - self._colliding:
            names.reserve_coded_names(variable.name, get_coded_names(variable))
        self.intercept_name = names.allocate_column_name("Intercept")
        self._blocks: dict[object, _GroupEffectBlock] = {}
        self._members: list[_BlockMember] = []
        self._group_effect_keys: set[tuple[object, ...]] = set()
        self._hyperpriors: list[tuple[str, str]] = []
        self.population_priors: list[tuple[str, str]] = []

    def write_predictor(self, predictor: PredictorFormula) -> str:
        """Return the sum of the terms of `predictor`, and record the priors of its coefficients."""
        right = predictor.right
        population = build_coded_terms(
            right.population, self._variables, self._names, predictor.suffix, self._colliding
        )
        self._names.reserve_name(self._get_coefficient_name((), predictor))
        self._set_population_priors(predictor, population)
        term_texts = [
            format_name(*self._get_coefficient_name(effect.parts, predictor))
            + self._format_explicit_slopes(effect, predictor)
            for effect in population[predictor.has_thresholds :]
        ]
        self._special_terms.record_terms(population[predictor.has_thresholds :], term_texts, is_grouped=False)
        if not right.population.has_intercept and not right.has_uncentered_intercept:
            term_texts.insert(0, "0")
        term_texts += (
            format_operand(self._variables.translate_expression(offset), Precedence.PRODUCT)
            for offset in right.offsets
        )
        for group in right.groups:
            term_texts += self._write_group_terms(predictor, group)
        context = TermContext(
            PriorSelector("b", dpar=predictor.dpar),
            predictor.suffix,
            predictor.response_scale,
            "flat()" if predictor.is_nonlinear else None,
        )
        summands = self._special_terms.complete_summands(term_texts, right.functions, context)
        self._hyperpriors += self._special_terms.pop_hyperpriors(predictor.sd_scale)
        return " + ".join(summands) or "0"

    def _format_explicit_slopes(self, effect: CodedTerm, predictor: PredictorFormula) -> str:
        """Format `* year[i]` for each column in `effect` that the compiler may not take as a slope.

        Those are the grouping columns, and any that a non-linear `predictor` may be multiplied by.
        """
        numeric_variables = (variable for variable, weights in effect.columns[0].factors if weights is None)
        return "".join(
            f" * {variable.row_reference}"
            for variable in numeric_variables
            if (variable.name in self._groupings or predictor.is_nonlinear)
            and not self._special_terms.is_monotonic(variable)
        )

    def _get_coefficient_name(self, parts: NameParts, predictor: PredictorFormula) -> NameParts:
        return append_suffix(parts or (self.intercept_name,), predictor.suffix)

    def _set_population_priors(self, predictor: PredictorFormula, population: list[CodedTerm]) -> None:
        right, dpar = predictor.right, predictor.dpar
        offset = sum(float(self._variables.evaluate_numeric(expr).mean()) for expr in right.offsets)
        is_centered = right.population.has_intercept and not right.has_uncentered_intercept
        slopes = population[is_centered:]
        if is_centered:
            default = predictor.intercept_prior or format_intercept_prior(predictor.response_scale, offset)
            name = format_name(*self._get_coefficient_name((), predictor))
            distribution = self._priors.assign_prior(PriorSelector("Intercept", dpar=dpar), default)
            if predictor.write_intercept_priors:
                self.population_priors += predictor.write_intercept_priors(name, distribution, bool(slopes))
            else:
                self.population_priors.append((f"centered({name})" if slopes else name, distribution))
        columns = [column for effect in slopes for column in effect.columns]
        distributions = self._find_priors(PriorSelector("b", dpar=dpar), columns)
        if predictor.is_nonlinear:
            distributions = [distribution or "flat()" for distribution in distributions]
        user_priors = distributions
        distributions = self.shrinkage.translate_priors(
            distributions, predictor.suffix, is_mean=dpar is None or predictor.is_nonlinear
        )
        if None in distributions:
            row_count = len(self._variables.table)
            default_priors = format_slope_priors(
                slopes, row_count, predictor.response_scale, offset, is_centered=is_centered
            )
            distributions = [
                distribution or default
                for distribution, default in zip(distributions, default_priors, strict=True)
            ]
        prior_by_column = dict(zip(columns, map(str, distributions), strict=True))
        for (column, text), user_prior in zip(prior_by_column.items(), user_priors, strict=True):
            self._priors.record_prior(PriorSelector("b", dpar=dpar), user_prior or text, column)
        for effect in slopes:
            coded_priors = {
                self._get_coefficient_name(column.parts, predictor): prior_by_column[column]
                for column in effect.columns
            }
            self.population_priors += _merge_coded_priors(
                self._get_coefficient_name(effect.parts, predictor), coded_priors
            )

    def _find_priors(self, selector: PriorSelector, columns: Sequence[DesignColumn]) -> list[str | None]:
        return self._priors.find_for_coefficients(
            selector, [(column.label, column.r_label) for column in columns]
        )

    def _write_group_terms(self, predictor: PredictorFormula, group: GroupTerms) -> Iterator[str]:
        grouping_names = tuple(
            self._variables.ensure_column(unwrap_factor_call(expr)) for expr in group.grouping
        )
        options = group.options
        if options.car_type:
            yield self.structures.write_car_term(
                grouping_names, options, predictor.dpar, predictor.suffix, predictor.sd_scale
            )
            return
        name_parts = ("mm" + "".join(grouping_names),) if options.is_membership else grouping_names
        coded_terms = build_coded_terms(
            group.terms, self._variables, NameAllocator(()), predictor.suffix, self._colliding
        )
        self._validate_group_terms(predictor, group, grouping_names, coded_terms)
        columns = [column for effect in coded_terms for column in effect.columns]
        if options.rank and options.rank < self._validate_rank(group, len(columns)):
            selector = PriorSelector("loading", group=":".join(name_parts), dpar=predictor.dpar)
            text = self._factors.write_reduced_rank_term(
                columns, grouping_names, options.rank, selector, predictor.suffix, predictor.sd_scale
            )
            yield text
            return
        options = replace(options, rank=None)
        stem = append_suffix(name_parts, predictor.suffix)
        if not all(
            self._names.is_available((*parts, *stem)) for effect in coded_terms for parts in effect.names
        ):
            stem = (self._names.allocate_column_name("_".join(["u", *grouping_names])) + predictor.suffix,)
        key = object() if group.id is None else (group.id, frozenset(grouping_names))
        block = self._blocks.setdefault(
            key, _GroupEffectBlock(":".join(name_parts), group.correlated, options)
        )
        if block.options != options:
            raise MixlangError("Group terms with one id must have the same options.", group.terms.span)
        block.size += sum(len(effect.columns) for effect in coded_terms)
        self.structures.validate_block(options, block.size, is_correlated=block.correlated)
        if block.correlated and block.size > MAX_MULTIVARIATE_SIZE:
            message = f"This correlates {block.size:,} effects; the limit is {MAX_MULTIVARIATE_SIZE}."
            raise MixlangError(message, group.terms.span, "let fewer terms vary, or write `||`")
        for effect in coded_terms:
            for parts in effect.names:
                self._names.reserve_name((*parts, *stem))
            self._members.append(_BlockMember(block, predictor, effect, stem))
            text = self.structures.format_reference(
                format_name(*effect.parts, *stem), grouping_names, options, effect
            )
            text += self._format_explicit_slopes(effect, predictor)
            self._special_terms.record_terms([effect], [text], is_grouped=True)
            yield text

    def _validate_rank(self, group: GroupTerms, effect_count: int) -> int:
        """Return `effect_count`, or raise if the `rank` of `group` does not apply to that many effects."""
        span, rank = group.terms.span, group.options.rank or 0
        if rank > effect_count or effect_count > MAX_MULTIVARIATE_SIZE:
            message = (
                f"A `rank` of {rank} needs {rank} to {MAX_MULTIVARIATE_SIZE} effects, got {effect_count}."
            )
            raise MixlangError(message, span, "change the rank or the terms")
        has_monotonic = any(get_usage(expr) == "multiplier" for term in group.terms.terms for expr in term)
        if not group.correlated or group.id is not None or has_monotonic:
            raise MixlangError("`rank` cannot be combined with `||`, an id or `mo()`.", span, "remove one")
        return effect_count

    def _validate_group_terms(
        self,
        predictor: PredictorFormula,
        group: GroupTerms,
        grouping_names: NameParts,
        coded_terms: Sequence[CodedTerm],
    ) -> None:
        span, name = group.terms.span, ":".join(grouping_names)
        for expr in (expr for term in group.terms.terms for expr in term):
            if unwrap_factor_call(expr) in map(unwrap_factor_call, group.grouping):
                message = f"This never varies within a level of `{name}`, so it can have no slope there."
                raise MixlangError(message, expr.span, "remove it from the group term")
        for column in (column for effect in coded_terms for column in effect.columns):
            key = (predictor.name, frozenset(grouping_names), frozenset(column.parts), group.options)
            if key in self._group_effect_keys:
                fix = "keep one; a group term has an intercept unless it starts with `0 +`"
                raise MixlangError(f"`{column.label}` varies by `{name}` twice.", span, fix)
            self._group_effect_keys.add(key)

    def write_group_statements(self) -> tuple[list[str], list[tuple[str, str]]]:
        """Return the group effect statements and their hyperpriors."""
        priors, lines = list(self._hyperpriors), list(self._special_terms.statements)
        columns: dict[PriorSelector, list[DesignColumn]] = {}
        for member in self._members:
            selector = PriorSelector(
                "sd", group=member.block.group, dpar=member.predictor.dpar, resp=member.predictor.resp
            )
            columns.setdefault(selector, []).extend(member.effect.columns)
        scales = {
            column: member.predictor.sd_scale for member in self._members for column in member.effect.columns
        }
        sd_priors = {
            column: distribution or f"t(3, 0, {format_number(scales[column])})"
            for selector, group_columns in columns.items()
            for column, distribution in zip(
                group_columns, self._find_priors(selector, group_columns), strict=True
            )
        }
        for selector, group_columns in columns.items():
            for column in group_columns:
                self._priors.record_prior(selector, sd_priors[column], column)
        correlated_blocks = [block for block in self._blocks.values() if block.correlated and block.size > 1]
        concentration = self._priors.share_concentration
        for member in self._members:
            own_priors = self._allocate_sd_priors(member, sd_priors)
            priors += own_priors if concentration is None or member.block not in correlated_blocks else ()
        for block in self._blocks.values():
            if not (block.correlated and block.size > 1):
                lines += (
                    self.structures.write_vector_prior(
                        format_name(*name), format_name(*sd), block.group, block.options
                    )
                    for name, sd in block.vectors
                )
                continue
            suffix = "" if len(correlated_blocks) == 1 else "_" + block.group.replace(":", "_")
            while not all(self._names.is_available((name + suffix,)) for name in ("Sigma", "R")):
                suffix += "_"
            covariance_name, correlation_name = (
                format_name(*self._names.allocate_parameter_name(name + suffix)) for name in ("Sigma", "R")
            )
            covariance = self.structures.format_covariance(covariance_name, block.options)
            if concentration is not None:
                block.vectors = list(block.coded_vectors)
                sds = [format_name(*sd) for _, sd in block.vectors]
                column = next(x.effect.columns[0] for x in self._members if x.block is block)
                self._factors.write_variance_shares(block.group, sds, sd_priors[column], concentration)
            lines += _write_multivariate_prior(block, covariance, covariance_name, correlation_name)
            priors.append(
                (
                    correlation_name,
                    self._priors.assign_prior(PriorSelector("cor", group=block.group), "LKJCorr(1)"),
                )
            )
        lines += [*self._factors.statements, *self.structures.statements, *self.shrinkage.write_definitions()]
        priors += self._factors.hyperpriors
        return lines, [*priors, *self.structures.hyperpriors, *self.shrinkage.write_statements()]

    def _allocate_sd_priors(
        self, member: _BlockMember, distributions: Mapping[DesignColumn, str]
    ) -> list[tuple[str, str]]:
        vector = (*member.effect.parts, *member.stem)
        coded_names = [(*column.parts, *member.stem) for column in member.effect.columns]
        prefix = "sigma_"
        while not all(
            self._names.is_available(_prepend_prefix(prefix, parts)) for parts in (vector, *coded_names)
        ):
            prefix = "sd_" if prefix == "sigma_" else prefix + "sd_"
        coded_priors = {}
        for column, parts in zip(member.effect.columns, coded_names, strict=True):
            coded_priors[self._names.allocate_parameter_name(*_prepend_prefix(prefix, parts))] = (
                distributions[column]
            )
        member.block.vectors.append((vector, _prepend_prefix(prefix, vector)))
        member.block.coded_vectors += zip(coded_names, coded_priors, strict=True)
        merged = _merge_coded_priors(_prepend_prefix(prefix, vector), coded_priors)
        return [(name + "[.]" * bool(member.block.options.by), text) for name, text in merged]


def _prepend_prefix(prefix: str, parts: NameParts) -> NameParts:
    return (prefix + parts[0], *parts[1:])


def _merge_coded_priors(name: NameParts, coded_priors: dict[NameParts, str]) -> list[tuple[str, str]]:
    """Return one prior under `name` if all `coded_priors` are equal, and otherwise one per column."""
    if len(set(coded_priors.values())) == 1:
        coded_priors = {name: next(iter(coded_priors.values()))}
    return [(format_name(*parts), distribution) for parts, distribution in coded_priors.items()]


def _write_multivariate_prior(
    block: _GroupEffectBlock, covariance: str, covariance_name: str, correlation_name: str
) -> list[str]:
    vectors = ", ".join(format_name(*name) + "[.]" for name, _ in block.vectors)
    statement = f"[{vectors}] ~ MVNormal(0, {covariance})"
    if len(block.vectors) > _MAX_EXPLICIT_SDS and all(
        sd == _prepend_prefix("sigma_", name) for name, sd in block.vectors
    ):
        return [
            statement,
            f"# {covariance_name} is diag(sds) * {correlation_name} * diag(sds), "
            "where the sd of each effect x is sigma_x.",
        ]
    sds = f"diag({', '.join(format_name(*sd) for _, sd in block.vectors)})"
    return [statement, f"{covariance_name} = {sds} * {correlation_name} * {sds}"]
