"""Classifies parameters as population or group effects by structure, and labels the group terms."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from mixlang.compiler.analyze.memberships import label_membership_effects
from mixlang.functions.registry import LINK_NAMES
from mixlang.ir.distributions import (
    DistributionCall,
    DistributionNode,
    MVNormalNode,
    iter_argument_exprs,
)
from mixlang.ir.expressions import Apply, Const, Data, Expr, Linear, Ref, Term, find_refs, is_scalar
from mixlang.ir.model import (
    CheckedModel,
    GroupEffect,
    PopulationEffect,
    Prior,
    collect_model_exprs,
    get_prior_dependencies,
)
from mixlang.ir.row_weights import find_auxiliary_parameters

_LOCATION_ARGUMENTS = ("theta", "cs", "mu", "xi", "mean", "rate", "p", "eta")
_ONE = Const(1.0)


def iter_linear_parts(expr: Expr) -> Iterator[Linear]:
    """Yield the linear subexpressions of `expr`, with a single parameter as a sum of one term."""
    if isinstance(expr, Ref | Linear):
        yield expr if isinstance(expr, Linear) else Linear((Term(expr),))
    elif isinstance(expr, Apply):
        for arg in expr.args:
            yield from iter_linear_parts(arg)


def _iter_arguments(distribution: DistributionNode) -> Iterator[tuple[bool, Expr]]:
    """Yield each argument of `distribution`, with whether it determines the location."""
    if isinstance(distribution, MVNormalNode):
        yield from ((True, mean) for mean in distribution.mean)
        yield from ((False, sd) for sd in distribution.sds)
    elif isinstance(distribution, DistributionCall):
        for name in sorted(distribution.args, key=lambda name: (name != "theta", name == "cs")):
            value = distribution.args[name]
            yield from (
                (name in _LOCATION_ARGUMENTS, expr)
                for expr in (value if isinstance(value, tuple) else (value,))
            )
    else:
        child_arguments = [argument for child in distribution.children for argument in _iter_arguments(child)]
        yield from child_arguments
        child_ids = {id(expr) for _, expr in child_arguments}
        yield from ((False, expr) for expr in iter_argument_exprs(distribution) if id(expr) not in child_ids)


def find_linear_predictors(model: CheckedModel) -> list[Linear]:
    """Return the location predictors of `model`, then those of other arguments with a link or a slope."""
    predictors: list[Linear] = []
    for likelihood in model.likelihoods:
        for is_location, expr in sorted(
            _iter_arguments(likelihood.distribution), key=lambda argument: not argument[0]
        ):
            predictors += iter_linear_parts(expr) if is_location else _iter_auxiliary_predictors(expr)
    return list(dict.fromkeys(predictors))


def _iter_auxiliary_predictors(expr: Expr) -> Iterator[Linear]:
    if isinstance(expr, Linear) and len(expr.terms) > 1 and not is_scalar(expr):
        yield expr
    elif isinstance(expr, Apply):
        for arg in expr.args:
            yield from (
                iter_linear_parts(arg) if expr.function in LINK_NAMES else _iter_auxiliary_predictors(arg)
            )


def find_ordinal_predictors(model: CheckedModel) -> dict[Linear, str | None]:
    """Map each ordinal predictor of `model` to the parameter that locates its thresholds, or to None."""
    predictors: dict[Linear, str | None] = {}
    for distribution in (likelihood.distribution for likelihood in model.likelihoods):
        if isinstance(distribution, DistributionCall) and isinstance(
            thresholds := distribution.args.get("theta"), tuple
        ):
            eta = distribution.args["eta"]
            assert not isinstance(eta, tuple)
            first = thresholds[0]
            # Equidistant thresholds all move with the first one.
            is_vector = isinstance(first, Ref) and (
                first.index == 0
                or all(isinstance(x, Linear) and Term(first) in x.terms for x in thresholds[1:])
            )
            predictors.update(
                dict.fromkeys(
                    iter_additive_parts(eta), find_refs(thresholds[0])[0].name if is_vector else None
                )
            )
    return predictors


def iter_additive_parts(expr: Expr) -> Iterator[Linear]:
    """Yield the linear summands of `expr`."""
    if isinstance(expr, Apply) and expr.function == "+":
        for arg in expr.args:
            yield from iter_additive_parts(arg)
    elif isinstance(expr, Ref | Linear):
        yield from iter_linear_parts(expr)


def _get_location_and_scale(prior: Prior, name: str) -> tuple[Expr, Expr | None]:
    distribution = prior.distribution
    if isinstance(distribution, MVNormalNode):
        return distribution.mean[prior.names.index(name)], distribution.sds[prior.names.index(name)]
    # The location and scale of a truncated distribution are reported as its mean and sd.
    base = distribution.untruncated
    if not isinstance(base, DistributionCall):
        return Const(0.0), None
    return base.center or Const(0.0), base.scale


def _find_group_effects(model: CheckedModel, priors: Mapping[str, Prior]) -> dict[str, GroupEffect]:
    scales: dict[str, set[Expr | None]] = defaultdict(set)
    for term in (
        term for expr in collect_model_exprs(model) for part in iter_linear_parts(expr) for term in part.terms
    ):
        scales[term.ref.name].add(term.scale)
    structures = [
        likelihood.dependence.structure for likelihood in model.likelihoods if likelihood.dependence
    ]
    structures += (prior.dependence.structure for prior in model.priors if prior.dependence)
    lag_coefficients = {ref.name for structure in structures for ref in find_refs(*structure.exprs)}
    measured = find_auxiliary_parameters(model)
    for name in (name for name in scales if measured.intersection(get_prior_dependencies(priors[name]))):
        scales[name].add(None)  # a predictor's true value has its own scale, so its multiplier is a slope
    group_effects = {}
    for name, parameter in model.parameters.items():
        if (
            parameter.dimension
            and parameter.kind == "free"
            and name not in model.basis_coefficients
            and name not in lag_coefficients
            and (get_prior_dependencies(priors[name]) or None not in scales[name])
        ):
            location, sd = _get_location_and_scale(priors[name], name)
            multiplier = next(iter(scales[name])) if len(scales[name]) == 1 else None
            if multiplier and sd:
                sd = multiplier if sd == _ONE else Apply("*", (multiplier, sd))
            group_effects[name] = GroupEffect(name, parameter.dimension, name, location, sd, multiplier)
    return group_effects


def assign_effect_roles(model: CheckedModel) -> CheckedModel:
    """Return `model` with its population effects, its group effects and their labels."""
    priors = {name: prior for prior in model.priors for name in prior.names}
    group_effects = _find_group_effects(model, priors)
    population: dict[str, None] = {}
    pending, visited = find_linear_predictors(model), set()
    for part in pending:
        for term in part.terms:
            name = term.ref.name
            group = group_effects.get(name)
            if group is None:
                population[name] = None
            elif name not in visited:
                visited.add(name)
                pending += _iter_location_predictors(group)
            # In `b * latent[row[i]]`, b is a slope; in `tau * z[g[i]]` it is an sd.
            if term.scale and not (group and (group.multiplier or not get_prior_dependencies(priors[name]))):
                pending += iter_linear_parts(term.scale)
    population = dict.fromkeys(name for name in population if name not in model.basis_coefficients)
    measured = find_auxiliary_parameters(model)
    measured |= {parent for name in measured for parent in get_prior_dependencies(priors[name])}
    population = {name: None for name in population if name not in measured}
    effects = tuple(effect for name in population for effect in _list_population_effects(model, name))
    groups = _label_group_effects(model, group_effects, pending)
    groups = label_membership_effects(model, groups, population)
    return _relabel_and_sort_parameters(
        replace(model, population_effects=effects, group_effects=groups), list(population)
    )


def _iter_location_predictors(group: GroupEffect) -> Iterator[Linear]:
    # The shape and rate of a Gamma are not effects.
    is_ratio = isinstance(group.location, Apply) and group.location.function == "/"
    return iter(()) if is_ratio and is_scalar(group.location) else iter_linear_parts(group.location)


def _list_population_effects(model: CheckedModel, name: str) -> list[PopulationEffect]:
    if (dimension := model.parameters[name].dimension) is None:
        return [PopulationEffect(name, Ref(name))]
    labels = model.design.dimensions[dimension].labels
    return [PopulationEffect(f"{name}[{label}]", Ref(name, index)) for index, label in enumerate(labels)]


def _label_group_effects(
    model: CheckedModel, group_effects: Mapping[str, GroupEffect], parts: list[Linear]
) -> tuple[GroupEffect, ...]:
    population_labels: dict[str, str] = {}
    intercepts: dict[str, str] = {}
    thresholds = find_ordinal_predictors(model)
    for part in parts:
        label_by_column: dict[Const | Data, str] = {}
        for term in sorted(part.terms, key=lambda term: term.ref.index is not None):
            group = group_effects.get(term.ref.name)
            label = (
                _find_location_label(group, group_effects)
                if group
                else term.ref.name
                if term.ref.index is None
                else None
            )
            if label:
                label_by_column.setdefault(term.column, label)
        for term in _find_sole_group_terms(part, group_effects):
            if term.column in label_by_column:
                population_labels.setdefault(term.ref.name, label_by_column[term.column])
            elif term.column == _ONE and (thresholds.get(part) or "").startswith("Intercept"):
                intercepts.setdefault(term.ref.name, thresholds[part] or "")
    for name in (
        name for prior in reversed(model.priors) for name in prior.names if name in population_labels
    ):
        for part in iter_additive_parts(group_effects[name].location):
            for term in (term for term in _find_sole_group_terms(part, group_effects) if term.column == _ONE):
                population_labels.setdefault(
                    term.ref.name, population_labels[name]
                )  # a parent varies what its child does
    groups, used_labels = [], {(group.group, name) for name, group in group_effects.items()}
    for name, group in group_effects.items():
        population = _find_location_label(group, group_effects) or population_labels.get(name)
        label = population or intercepts.get(name)
        if label and (group.group, label) not in used_labels:
            used_labels.add((group.group, label))
            group = replace(group, term=label, population_label=population)
        groups.append(group)
    return tuple(groups)


def _find_sole_group_terms(part: Linear, group_effects: Mapping[str, GroupEffect]) -> list[Term]:
    """Return the group terms of `part` that occur once and are alone on their index and column."""
    terms = [term for term in part.terms if term.ref.name in group_effects]
    name_counts = Counter(term.ref.name for term in terms)
    column_counts = Counter((term.ref.index, term.column) for term in terms)
    return [
        term
        for term in terms
        if name_counts[term.ref.name] == column_counts[term.ref.index, term.column] == 1
    ]


def _find_location_label(group: GroupEffect, group_effects: Mapping[str, GroupEffect]) -> str | None:
    """Return the `a_bar` of `a[j] ~ N(a_bar + g * u[j], tau)`, following the parents of a nested `group`."""
    while group.multiplier is None:
        constants = [
            t.ref for part in iter_additive_parts(group.location) for t in part.terms if t.column == _ONE
        ]
        if scalars := [ref.name for ref in constants if ref.index is None]:
            return scalars[0]
        if not (parents := [group_effects[ref.name] for ref in constants if ref.name in group_effects]):
            break
        group = parents[0]
    return None


def _relabel_and_sort_parameters(model: CheckedModel, population: list[str]) -> CheckedModel:
    """Label correlation matrices by their group terms, and sort the parameters with `population` first."""
    terms = {group.parameter: group.term for group in model.group_effects}
    dimensions = dict(model.design.dimensions)
    correlation_counts = Counter(
        prior.distribution.correlation
        for prior in model.priors
        if isinstance(prior.distribution, MVNormalNode)
    )
    for prior in model.priors:
        if isinstance(prior.distribution, MVNormalNode):
            name = model.parameters[prior.distribution.correlation].dimension or ""
            labels = [terms.get(member, member) for member in prior.names]
            if correlation_counts[prior.distribution.correlation] > 1:
                labels = [str(index + 1) for index in range(len(labels))]
            dimensions[name] = replace(dimensions[name], labels=tuple(labels))
    ranks = {name: index for index, name in enumerate(population)}
    ordered = sorted(
        model.parameters.values(),
        key=lambda p: (ranks.get(p.name, len(ranks)), p.name in terms, p.dimension is not None),
    )
    parameters = {parameter.name: parameter for parameter in ordered}
    return replace(model, parameters=parameters, design=replace(model.design, dimensions=dimensions))
