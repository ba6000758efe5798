"""Renames a factor's coefficient whose coded name belongs to another term."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, product

from mixlang.common.errors import Diagnostic
from mixlang.compiler.limits import MAX_TERMS
from mixlang.compiler.resolve.expressions import ParameterReference
from mixlang.ir.contrasts import Coding
from mixlang.ir.data_expressions import DataExpr
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.syntax.identifiers import canonicalize_name

type _CodedColumn = tuple[DataExpr, str]  # a factor and one suffix of its coding


def rename_colliding_coefficients(references: Sequence[ParameterReference], evaluator: DataEvaluator) -> None:
    """Append `_` to each coded name in `references` that another term has, and freeze it in `evaluator`.

    Otherwise `Q11`, the first coefficient of `Q1`, would take the prior of the column `Q11`. A saved fit is
    not renamed, since its frozen names are those that it was fitted with.
    """
    if not evaluator.is_first_check:
        return
    columns = dict.fromkeys(column for reference in references for _, column in reference.columns)
    codings = {factor: evaluator.get_coding(factor) for factor in columns if evaluator.is_factor(factor)}
    colliding = _find_colliding_columns(references, codings)
    reserved_names = {column.name for column in columns} | {
        reference.name for reference in references if _is_named_after_data(reference)
    }
    coded_names = {factor.name + suffix for factor, coding in codings.items() for suffix in coding.suffixes}
    for factor, coding in codings.items():
        suffixes = []
        for original in coding.suffixes:
            suffix = original
            if (factor, original) in colliding and factor.name + original in reserved_names:
                while factor.name + suffix in reserved_names or factor.name + suffix in coded_names:
                    suffix += "_"
                evaluator.warnings.append(_describe_renaming(factor, original, suffix))
            reserved_names.add(factor.name + suffix)
            suffixes.append(suffix)
        if tuple(suffixes) != coding.suffixes:
            evaluator.freeze_coding(factor, replace(coding, suffixes=tuple(suffixes)))


def _is_named_after_data(reference: ParameterReference) -> bool:
    indices = reference.index if isinstance(reference.index, tuple) else ()
    return bool(reference.columns) or any(index.name == reference.name for index in indices)


def _find_colliding_columns(
    references: Sequence[ParameterReference], codings: Mapping[DataExpr, Coding]
) -> set[_CodedColumn]:
    terms = {
        reference.canonical_name: reference for reference in references if _is_named_after_data(reference)
    }
    expansions = chain.from_iterable(
        _generate_coefficients(reference, codings) for reference in terms.values()
    )
    coefficients = list(islice(expansions, MAX_TERMS))  # a larger model is rejected when it is expanded
    counts = Counter([*terms, *(name for name, _ in coefficients)])
    return {column for name, columns in coefficients if counts[name] > 1 for column in columns}


def _generate_coefficients(
    reference: ParameterReference, codings: Mapping[DataExpr, Coding]
) -> Iterator[tuple[str, list[_CodedColumn]]]:
    """Yield the canonical name of each coded coefficient of `reference`, with its coded columns."""
    factors = {part: column for part, column in reference.columns if column in codings}
    for suffixes in product(*(codings[factor].suffixes for factor in factors.values())) if factors else ():
        columns = list(zip(factors.values(), suffixes, strict=True))
        coded = {
            part: factor.name + suffix + part.removeprefix(factor.name)
            for part, (factor, suffix) in zip(factors, columns, strict=True)
        }
        yield canonicalize_name(tuple(coded.get(part, part) for part in reference.parts)), columns


def _describe_renaming(factor: DataExpr, original_suffix: str, suffix: str) -> Diagnostic:
    name = factor.name
    return Diagnostic(
        f"`{name}{original_suffix}` belongs to another term, so this coefficient of `{name}` is named "
        f"`{name}{suffix}`.",
        factor.span,
        f"write `{name}{suffix}` in priors and definitions, or rename a column",
    )
