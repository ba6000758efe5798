"""Expands the formulas of one response to its likelihood, definitions and scalar priors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from string import digits

import numpy as np

from mixlang.common.arrays import Bools
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.data.table import NumericColumn, Table
from mixlang.formulas.baseline_hazard import format_knots
from mixlang.formulas.default_priors import DEFAULT_PRIOR_SCALE, ResponseScale, compute_response_scale
from mixlang.formulas.dependence import extract_autocorrelation
from mixlang.formulas.families import (
    LINK_TEMPLATES,
    AuxiliaryParameter,
    FormulaFamily,
)
from mixlang.formulas.latent_terms import LatentTermWriter, remove_latent_terms
from mixlang.formulas.mixtures import MixtureWriter
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.nonlinear import find_covariates, remove_centering, write_expression
from mixlang.formulas.predictor_writer import PredictorFormula, PredictorWriter
from mixlang.formulas.priors import (
    PriorMatcher,
    PriorSelector,
    add_prior_bounds,
    get_constant_value,
)
from mixlang.formulas.r_functions import iter_value_names
from mixlang.formulas.response import (
    Additions,
    add_decision,
    apply_additions,
    parse_additions,
    parse_response,
)
from mixlang.formulas.response_groups import (
    ResponseGroup,
)
from mixlang.formulas.row_additions import apply_exposure
from mixlang.formulas.term_algebra import RightSide, parse_right_side
from mixlang.formulas.thresholds import ThresholdWriter, split_specific_terms
from mixlang.formulas.variables import VariableRegistry
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression, format_number, format_statement

_SHAPE_UNIT = 100.0  # shapes, precisions and degrees of freedom have no scale in the data


@dataclass(frozen=True)
class SharedWriters:
    """The names, variables and priors that all responses of a model share."""

    names: NameAllocator
    variables: VariableRegistry
    priors: PriorMatcher
    predictors: PredictorWriter
    latent_terms: LatentTermWriter
    joint_nu: str | None = None  # the degrees of freedom that correlated `student` responses share


class ResponseExpander:
    """Parses the formulas of `group` against the columns of `table`, and then writes their equations."""

    def __init__(self, group: ResponseGroup, table: Table) -> None:
        main, self._autocorrelation = extract_autocorrelation(group.formulas[0])
        formulas, family = [main, *group.formulas[1:]], group.family
        self.group, self._formulas, self._family, self._table = group, formulas, family, table
        self._additions: Additions = parse_additions(main, family)
        left_exprs = [
            main.response,
            *group.rows.expressions,
            *(value for arguments in self._additions.values() for value in arguments.values()),
        ]
        response_names = {
            name.id
            for expr in filter(None, (*left_exprs, group.rows.subset))
            for name in iter_value_names(expr)
        }
        dot_columns = [name for name in table.columns if name not in response_names]
        # brms adds a column of ones of this name to a fit's data. Any other column keeps its own meaning.
        column = table.columns.get("Intercept")
        is_reserved = column is None or (
            isinstance(column, NumericColumn) and bool((column.values == 1).all())
        )
        dot_columns = [name for name in dot_columns if name != "Intercept" or not is_reserved]
        self.right_sides = [
            parse_right_side(formula.terms, dot_columns, reserves_intercept=is_reserved)
            for formula in formulas
        ]
        term_exprs = [expr for right in self.right_sides for expr in right.iter_expressions()]
        if self._autocorrelation:
            if group.expression and self._autocorrelation.is_latent(family):
                raise MixlangError(
                    "Latent residuals need `nl=False`.", self._autocorrelation.span, "write the equations"
                )
            self._autocorrelation.validate_response(family, list(self._additions))
            term_exprs += self._autocorrelation.exprs
        term_exprs += (
            find_covariates(group.expression, group.nonlinear_parameters) if group.expression else ()
        )
        _reject_outcome_as_predictor(main.response, term_exprs)
        self.right_sides[0], self._specific_terms = split_specific_terms(self.right_sides[0], family)
        # The upper limit of `cens()` may be missing in a row that has no interval.
        upper_limit = self._additions.get("cens", {}).get("y2")
        left_exprs = [expr for expr in left_exprs if expr is not upper_limit]
        self.expressions, self.term_exprs = [*left_exprs, *term_exprs], term_exprs
        self.suffix = ""  # ends the names of this response's parameters, if there are several responses
        self.row_statements: list[str] = []
        self.definitions: list[str] = []
        self.scalar_priors: list[tuple[str, str]] = []

    def write_likelihood(self, shared: SharedWriters, rows: Bools) -> ast.Tilde:
        """Return the likelihood on the masked `rows`, and record other statements here and in `shared`."""
        self._bind_writers(shared, rows)
        additions, translate = self.group.rows, self._variables.translate_expression
        subset = translate(additions.subset) if additions.subset and self.group.name else None
        shared.latent_terms.subset = subset
        right = self._write_distribution()
        if additions.exposure:
            right = apply_exposure(right, additions.exposure, self._variables, rows)
        clauses = [ast.Clause("weight", translate(additions.weight))] if additions.weight else []
        if subset:
            clauses.append(ast.Clause("where", subset))
        elif additions.subset:
            self.row_statements.append(format_statement(ast.Where(translate(additions.subset))))
        if additions.is_imputed:
            self.row_statements.append(f"missing impute {format_expression(self.group.response)}")
        return ast.Tilde((self._response.outcome,), right, tuple(clauses))

    def _bind_writers(self, shared: SharedWriters, rows: Bools) -> None:
        family, response = self._family, self.group.response
        self._names, self._variables, self._priors = shared.names, shared.variables, shared.priors
        self._predictors, self._latent_terms = shared.predictors, shared.latent_terms
        self._joint_arguments = {"nu": shared.joint_nu} if shared.joint_nu else {}
        self._thresholds = ThresholdWriter(family, self._variables, self._names, self._priors)
        self._mixture = MixtureWriter(family, self._names, self._priors)
        self._response = add_decision(
            parse_response(response, family, self._variables), self._additions, self._variables
        )
        self._has_missing_values = False
        self._scales_by_link: dict[str, ResponseScale] = {}
        if self.group.rows.is_imputed:
            missing_rows = self._table.row_numbers[self._table.columns[format_expression(response)].missing]
            is_missing = rows & np.isin(self._variables.table.row_numbers, missing_rows)
            rows, self._has_missing_values = rows & ~is_missing, bool(is_missing.any())
        if not (rows.any() or self._has_missing_values):
            message = f"No row is left for `{format_expression(response)}`."
            raise MixlangError(message, response.span, "check its subset and missing values")
        if self._response.values is not None:
            self._response = replace(
                self._response, values=self._response.values[rows] if rows.any() else None
            )
        self._response_scale = self._compute_scale(
            "log" if family.log_scale else (*family.components, family)[0].link
        )
        # The link applies to the mean alone: `sigma` stays on the scale of the response.
        self._residual_scale = self._compute_scale("log" if family.log_scale else "identity")
        if name := self.group.name:
            self.suffix = self._names.allocate_response_suffix(name)

    def _compute_scale(self, link: str) -> ResponseScale:
        """Return the scale of the response under `link`. brms's priors ignore one with missing values."""
        if (scale := self._scales_by_link.get(link)) is None:
            scale = self._scales_by_link[link] = compute_response_scale(self._response.values, link)
        return replace(scale, median=0.0, scale=DEFAULT_PRIOR_SCALE) if self._has_missing_values else scale

    def _qualify_name(self, name: str) -> str:
        return f"{name}_{self.suffix}" if self.suffix else name

    def _allocate_family_name(self, name: str) -> str:
        """Return an unused name for this response's parameter `name`, such as "sigma"."""
        return self._names.allocate_parameter_name(
            self._names.allocate_column_name(self._qualify_name(name))
        )[0]

    def _allocate_mean_name(self, dpar: str) -> str:
        if self.suffix and not dpar:
            return f"mu_{self.suffix}"  # allocated with the suffix
        return self._names.allocate_predictor_name(self._qualify_name(dpar or "mu"))

    def _write_distribution(self) -> ast.Expr:
        family, additions = self._family, self._additions
        se = additions.get("se")
        has_sigma = not se or self._variables.translate_expression(
            se.get("sigma", ast.Number(0))
        ) != ast.Number(0)
        auxiliaries = [
            auxiliary
            for auxiliary in family.auxiliaries
            if (has_sigma or auxiliary.name != "sigma") and auxiliary.name not in self._joint_arguments
        ]
        mean_names = NameAllocator(())  # "<5" and ">5" have the same letters and digits
        categories = self._response.categories[1:]
        mean_dpars = [
            mean_names.allocate_column_name("mu" + "".join(filter(str.isalnum, label)))
            for label in categories
        ] or [f"mu{index + 1}" for index in range(len(family.components))]
        right_sides = self._match_parameter_formulas(
            [
                *mean_dpars,
                *(auxiliary.name for auxiliary in auxiliaries),
                *self._mixture.weight_names,
                *self.group.nonlinear_parameters,
            ]
        )
        arguments = self._define_means(mean_dpars, right_sides) | self._joint_arguments
        for auxiliary in auxiliaries:
            is_squared = bool(se) and auxiliary.name == "sigma"
            arguments[auxiliary.name] = self._define_auxiliary(
                replace(auxiliary, lower="0") if is_squared else auxiliary, right_sides.get(auxiliary.name)
            )
        self._predictors.shrinkage.assign_sigma(None if "sigma" in right_sides else arguments.get("sigma"))
        if se:
            standard_error = self._variables.translate_expression(se["x"])
            squared = format_expression(ast.Binary("^", standard_error, ast.Number(2)))
            arguments["sigma"] = (
                f"sqrt({squared} + {arguments['sigma']}^2)"
                if has_sigma
                else format_expression(standard_error)
            )
        if "trials" in additions:
            arguments["trials"] = format_expression(
                self._variables.translate_expression(additions["trials"]["x"])
            )
        if family.has_baseline and self._response.values is not None:
            arguments["knots"] = format_knots(
                self._response.values, additions.get("bhaz", {}), self.group.response
            )
            arguments["sbhaz"] = self._define_auxiliary(
                AuxiliaryParameter("sbhaz", "Dirichlet(1)", "", ""), None
            )
        distribution = family.distribution_template.format(**arguments)
        if self._autocorrelation and not self._autocorrelation.is_latent(family):
            distribution, priors = self._autocorrelation.wrap_distribution(
                distribution, self._variables, self._allocate_family_name, self._priors
            )
            self.scalar_priors += priors
        return parse_expression(apply_additions(distribution, additions, self._variables), "the expansion")

    def _match_parameter_formulas(self, parameter_names: Sequence[str]) -> dict[str, RightSide]:
        right_sides: dict[str, RightSide] = {}
        for formula, right in zip(self._formulas[1:], self.right_sides[1:], strict=True):
            name, span = format_expression(formula.response), formula.response.span
            if name not in parameter_names or formula.additions:
                fix = (
                    f"a further formula is for {format_list(parameter_names, conjunction='or')}"
                    if parameter_names
                    else "keep the first formula"
                )
                fix += ", for a column, or with `nl=True` for a name in the first formula"
                raise MixlangError(
                    f"The family `{self._family.name}` has no parameter `{name}` here.", span, fix
                )
            if name in right_sides:
                raise MixlangError(f"`{name}` has two formulas.", span, "keep one")
            right_sides[name] = right
        return right_sides

    def _define_means(self, dpars: Sequence[str], right_sides: Mapping[str, RightSide]) -> dict[str, str]:
        """Define the means `dpars`, and return the arguments for them, for thresholds and for weights."""
        family, main = self._family, self.right_sides[0]
        if self.group.expression:
            return {"mu": self._define_nonlinear_mean(self.group.expression, right_sides)}
        if family.components:
            arguments = {
                dpar: self._define_mean(dpar, right_sides.get(dpar, main), component)
                for dpar, component in zip(dpars, family.components, strict=True)
            }
            arguments["theta"] = self._mixture.write_weights(right_sides, self._define_auxiliary)
            self.definitions += self._mixture.definitions
            self.scalar_priors += self._mixture.priors
            return arguments
        if family.response_kind != "ordinal":
            means = (self._define_mean(dpar, right_sides.get(dpar, main), family) for dpar in dpars or [""])
            return {"mu": ", ".join(means)}
        addition = self._additions.get("thres", {})
        self._thresholds.read_steps(self._formulas[0].response, self._response.levels, addition)
        mean = self._define_mean("", main, family)
        effects, priors = self._thresholds.write_specific_effects(self._specific_terms)
        self._predictors.population_priors += priors
        return {"mu": mean, "cs": effects, **self._thresholds.format_arguments()}

    def _define_nonlinear_mean(self, expression: ast.Expr, right_sides: Mapping[str, RightSide]) -> str:
        rights = {parameter: right_sides[parameter] for parameter in self.group.nonlinear_parameters}
        names = {each: self._names.allocate_predictor_name(self._qualify_name(each)) for each in rights}
        mean = f"{format_name(self._allocate_mean_name(''))}[i]"
        eta = write_expression(expression, rights, names, self._variables)
        self.definitions.append(LINK_TEMPLATES[self._family.link_template].format(name=mean, eta=eta))
        for parameter, right in rights.items():
            predictor = PredictorFormula(
                parameter, names[parameter], remove_centering(right), ResponseScale(), is_nonlinear=True
            )
            self._define_predictor(predictor, "identity")
        return mean

    def _define_mean(self, dpar: str, right: RightSide, family: FormulaFamily) -> str:
        """Define the mean `dpar` of `family`, which is the model's or a component of it."""
        is_ordinal = family.response_kind == "ordinal"
        if is_ordinal and (right.has_uncentered_intercept or not right.population.has_intercept):
            message = "The thresholds of an ordinal model are its intercepts, and cannot be removed."
            raise MixlangError(message, right.population.span, "leave out the `0 +` or `- 1`")
        self._mixture.validate_intercept(right)
        scale = self._compute_scale("log" if self._family.log_scale else family.link)
        if family.has_decision or (self._family.log_scale and not family.log_scale):
            # brms's intercept prior is not on the scale of this mean, and the slopes must be.
            own_scale = self._compute_scale(family.link)
            scale = replace(scale, unit=1.0 if family.has_decision else own_scale.unit)
        write_priors = self._mixture.write_intercept_priors if self._family.is_ordered else None
        name = self._allocate_mean_name(dpar)
        predictor = PredictorFormula(
            dpar or None,
            name,
            right,
            scale,
            "t(1, 0, 1)" if family.link == "tan_half" else None,
            has_thresholds=is_ordinal,
            write_intercept_priors=self._thresholds.write_priors if is_ordinal else write_priors,
        )
        return self._define_predictor(predictor, family.link_template)

    def _define_predictor(self, predictor: PredictorFormula, link: str) -> str:
        right, row_reference = predictor.right, f"{format_name(predictor.name)}[i]"
        predictor = replace(
            predictor,
            right=remove_latent_terms(right),
            resp=self.group.name,
            sd_scale=self._response_scale.scale,
        )
        eta = self._predictors.write_predictor(predictor)
        for text, name, distribution in self._latent_terms.write_terms(predictor, right):
            eta += f" + {text}"
            self._predictors.population_priors.append((name, distribution))
        if self._autocorrelation and self._autocorrelation.is_latent(self._family) and not predictor.dpar:
            text, priors = self._autocorrelation.write_latent_term(
                predictor.sd_scale, self._variables, self._allocate_family_name, self._priors
            )
            eta += f" + {text}"
            self.scalar_priors += priors
        self.definitions.append(LINK_TEMPLATES[link].format(name=row_reference, eta=eta))
        return row_reference

    def _define_auxiliary(self, auxiliary: AuxiliaryParameter, right: RightSide | None) -> str:
        """Write the prior or the predictor `right` of `auxiliary`, and return the text that references it."""
        minimum = f"min({format_expression(self._formulas[0].response)})"
        if right is not None:
            scale = format_number(
                self._compute_scale("log" if self._family.log_scale else auxiliary.link).scale
            )
            distribution, name = (
                auxiliary.intercept_prior.format(scale=scale, minimum=minimum),
                self._names.allocate_predictor_name(self._qualify_name(auxiliary.name)),
            )
            return self._define_predictor(
                PredictorFormula(
                    auxiliary.name, name, right, self._compute_auxiliary_scale(auxiliary), distribution
                ),
                auxiliary.link_template,
            )
        default = auxiliary.prior.format(scale=format_number(self._residual_scale.scale), minimum=minimum)
        distribution = self._priors.assign_prior(PriorSelector(auxiliary.name), default)
        name = self._allocate_family_name(auxiliary.name)
        if (distribution != default or "constant" in default) and (
            value := get_constant_value(parse_expression(distribution))
        ):
            self.definitions.append(f"{name} = {format_expression(value)}")
        elif (auxiliary.upper and distribution == default) or (
            auxiliary.upper == "1" and distribution.lower().startswith("beta(")
        ):
            self.scalar_priors.append((name, distribution))
        else:
            self.scalar_priors.append(
                (
                    name,
                    add_prior_bounds(distribution, auxiliary.lower, auxiliary.upper.format(minimum=minimum)),
                )
            )
        return name

    def _compute_auxiliary_scale(self, auxiliary: AuxiliaryParameter) -> ResponseScale:
        """Return the typical log value of a scale `auxiliary`, which slopes cover if it has no intercept."""
        is_scale = auxiliary.name.rstrip(digits) in ("sigma", "beta")
        if not auxiliary.has_default_link and auxiliary.link != "log":  # slopes are in the parameter's units
            if auxiliary.upper == "1":
                return ResponseScale()
            if auxiliary.upper:  # a shift, below the smallest outcome
                outcomes = self._compute_scale("identity")
                return ResponseScale(unit=max(outcomes.median or 0.0, outcomes.unit, 1.0))
            return ResponseScale(unit=max(self._residual_scale.unit, 1.0) if is_scale else _SHAPE_UNIT)
        return ResponseScale(math.log(self._residual_scale.unit) if is_scale else None)


def _reject_outcome_as_predictor(response: ast.Expr, term_exprs: Iterable[ast.Expr]) -> None:
    outcome_names = set(iter_value_names(response))
    for expr in term_exprs:
        if len(outcome_names) == 1 and (
            name := next((n for n in iter_value_names(expr) if n in outcome_names), None)
        ):
            raise MixlangError(f"`{name.id}` is among its own predictors.", name.span, "remove the term")
