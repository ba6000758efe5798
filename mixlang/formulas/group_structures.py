"""Writes the equations of structured group terms: `mm`, `car`, and `gr` with `cov`, `by` or `dist`."""

from collections.abc import Mapping, Sequence

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.compiler.elaborate.level_covariance import invert_laplacian
from mixlang.data.matrices import read_matrix, validate_data2
from mixlang.formulas.grouping_options import GroupingOptions
from mixlang.formulas.model_matrix import CodedTerm
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.priors import PriorMatcher, PriorSelector, add_prior_bounds
from mixlang.formulas.r_functions import iter_value_names
from mixlang.formulas.variables import VariableRegistry, unwrap_factor_call
from mixlang.syntax import ast
from mixlang.syntax.printer import (
    Precedence,
    format_expression,
    format_number,
    format_operand,
    format_statement,
)


class StructureWriter:
    """Writes the parts of group terms that depend on their `GroupingOptions`."""

    def __init__(
        self,
        variables: VariableRegistry,
        names: NameAllocator,
        priors: PriorMatcher,
        data2: Mapping[str, object] | None,
    ) -> None:
        self._variables, self._names, self._priors = variables, names, priors
        self._data2 = validate_data2(data2)
        self._matrices: dict[str, LabelledMatrix] = {}
        self._df_names: dict[str, str] = {}  # by group
        self.statements: list[str] = []
        self.hyperpriors: list[tuple[str, str]] = []

    def write_matrix_statements(self) -> list[str]:
        """Return the `matrix` statement of each matrix that a term uses."""
        return [format_statement(ast.MatrixInput(ast.Name((name,)))) for name in self._matrices]

    def _declare_matrix(self, name: ast.Name) -> str:
        if name.id not in self._matrices:
            if name.id not in self._data2:
                fix = f'pass data2={{"{name.id}": "file.csv"}} or `--data2 {name.id}=file.csv`'
                raise MixlangError(f"`data2` has no matrix `{name.id}`.", name.span, fix)
            self._matrices[name.id] = read_matrix(name.id, self._data2[name.id])
        return format_expression(name)

    def _allocate_name(self, stem: str) -> str:
        return format_name(*self._names.allocate_parameter_name(self._names.allocate_column_name(stem)))

    def format_reference(
        self, vector: str, columns: Sequence[str], options: GroupingOptions, effect: CodedTerm
    ) -> str:
        """Format a row's element of `vector`, the coefficients of `effect` by the grouping `columns`."""
        indices = [f"{format_name(column)}[i]" for column in columns]
        if not options.is_membership:
            return f"{vector}[{', '.join(indices)}]"
        if not options.weights:
            return f"(1 / {len(indices)}) * ({' + '.join(f'{vector}[{index}]' for index in indices)})"
        self._validate_weights(options, effect)
        weights = [
            format_operand(self._variables.translate_expression(weight), Precedence.PRODUCT)
            for weight in options.weights
        ]
        total = " + ".join(f"{w} * {vector}[{index}]" for w, index in zip(weights, indices, strict=True))
        return f"({total}) / ({' + '.join(weights)})" if options.normalizes_weights else f"({total})"

    def _validate_weights(self, options: GroupingOptions, effect: CodedTerm) -> None:
        weight_columns = {name.id for weight in options.weights for name in iter_value_names(weight)}
        for variable, _ in effect.columns[0].factors:
            if variable.name in weight_columns:
                message = f"`{variable.name}` is both a varying slope and part of `weights`."
                raise MixlangError(message, options.span, "copy the column under another name")
        if not options.normalizes_weights:
            return
        values = np.column_stack([self._variables.evaluate_numeric(weight) for weight in options.weights])
        if (is_invalid := (values < 0).any(axis=1) | (values.sum(axis=1) <= 0)).any():
            row = int(is_invalid.argmax())
            row_number = self._variables.table.row_numbers[row]
            raise MixlangError(
                "`weights` must be 0 or more with a positive sum, got "
                f"{', '.join(map(format_number, values[row]))} in row {row_number}.",
                options.span,
                "correct the data, or pass `scale = FALSE` to use them as they are",
            )

    def validate_block(self, options: GroupingOptions, size: int, *, is_correlated: bool) -> None:
        """Raise if `options` do not apply to a block of `size` effects, correlated if `is_correlated`."""
        if options.is_student and size > 1:
            message = f'`dist = "student"` takes one effect for each level, got {size}.'
            raise MixlangError(message, options.span, "give each effect a group term of its own")
        if options.by and size > 1 and is_correlated:
            message = "`by` with correlated effects is not supported: it needs a correlation for each level."
            fix = (
                "write `||`; or, with a 0/1 column for each level, `(0 + a + a:x | g) + (0 + b + b:x | g)`, "
                "which is the same model"
            )
            raise MixlangError(message, options.span, fix)

    def write_vector_prior(self, vector: str, sd: str, group: str, options: GroupingOptions) -> str:
        """Return the prior statement of `vector`, an uncorrelated effect of `group` with the scale `sd`."""
        if options.matrix:
            return f"{vector}[.] ~ MVNormal(0, {sd}^2 * {self._declare_matrix(options.matrix)})"
        left = f"{vector}[.]"
        if options.by:
            self._variables.evaluate_categorical(options.by)
            by_column = format_name(self._variables.ensure_column(unwrap_factor_call(options.by)))
            left, sd = f"{vector}[j]", f"{sd}[{by_column}[j]]"
        if not options.is_student:
            return f"{left} ~ N(0, {sd})"
        if group not in self._df_names:
            name = self._df_names[group] = self._allocate_name(f"df_{group.replace(':', '_')}")
            distribution = self._priors.assign_prior(PriorSelector("df", group=group), "gamma(2, 0.1)")
            self.hyperpriors.append((name, add_prior_bounds(distribution, "1", "")))
        return f"{left} ~ t({self._df_names[group]}, 0, {sd})"

    def format_covariance(self, covariance: str, options: GroupingOptions) -> str:
        """Format the covariance of a stack whose entries have the covariance `covariance` at one level."""
        return f"kron({covariance}, {self._declare_matrix(options.matrix)})" if options.matrix else covariance

    def write_car_term(
        self, columns: Sequence[str], options: GroupingOptions, dpar: str | None, suffix: str, scale: float
    ) -> str:
        """Return the `car` term over `columns` of the predictor `dpar`, and record its statements.

        `suffix` ends the names of its parameters, and `scale` is that of the default prior of `sdcar`.
        """
        assert options.matrix is not None
        matrix, index = (
            self._declare_matrix(options.matrix),
            ", ".join(f"{format_name(c)}[i]" for c in columns),
        )
        sd = self._allocate_name(f"sdcar{suffix}")
        sd_prior = self._priors.assign_prior(
            PriorSelector("sdcar", dpar=dpar), f"t(3, 0, {format_number(scale)})"
        )
        self.hyperpriors.append((sd, add_prior_bounds(sd_prior, "0", "")))
        if options.car_type == "icar":
            vector = self._allocate_name(f"rcar{suffix}")
            self.statements.append(f"{vector}[.] ~ ICAR({matrix}, {sd})")
            return f"{vector}[{index}]"
        rho, spatial, unstructured = (
            self._allocate_name(stem + suffix) for stem in ("rhocar", "rcar_spatial", "rcar_unstructured")
        )
        rho_prior = self._priors.assign_prior(PriorSelector("rhocar", dpar=dpar), "beta(1, 1)")
        is_beta = rho_prior.lower().startswith("beta(")
        self.hyperpriors.append((rho, rho_prior if is_beta else add_prior_bounds(rho_prior, "0", "1")))
        covariance = invert_laplacian(options.matrix.id, self._matrices[options.matrix.id], options.span)
        variance = f"{np.exp(np.log(np.diagonal(covariance)).mean()):.8g}"
        self.statements += [
            f"# {variance} is the geometric mean of the variances under ICAR({matrix}, 1).",
            f"{spatial}[.] ~ ICAR({matrix}, {sd} * sqrt({rho} / {variance}))",
            f"{unstructured}[.] ~ N(0, {sd} * sqrt(1 - {rho}))",
        ]
        return f"{spatial}[{index}] + {unstructured}[{index}]"
