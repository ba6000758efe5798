"""The conditions under which a model has a marginal likelihood that bridge sampling can estimate."""

from mixlang.backends.numpy import is_identically_distributed
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_name_list
from mixlang.inference.posterior import Posterior
from mixlang.ir.distributions import DistributionNode, iter_argument_exprs
from mixlang.ir.expressions import Expr, Ref, find_refs
from mixlang.ir.model import CheckedModel, Prior
from mixlang.ir.ordered_members import has_identical_members
from mixlang.results.diagnostics.multimodality import check_mode_coverage
from mixlang.results.estimates.getters import map_leaves


def validate_evidence_model(model: CheckedModel, posterior: Posterior) -> None:
    """Raise unless the density of `model` is normalised and `posterior` is its only relevant mode."""
    if posterior.settings.prior_only:
        message = "A marginal likelihood requires a fit to the data, got one with `prior_only=True`."
        raise MixlangError(message, fix="fit again without `prior_only`")
    if improper_priors := [prior for prior in model.priors if prior.distribution.is_improper]:
        names = [name for prior in improper_priors for name in prior.names]
        raise MixlangError(
            f"The prior of {format_name_list(names)} is improper, so the marginal likelihood is undefined.",
            improper_priors[0].span,
            'write a proper prior, such as N(0, 1); for a formula, priors=[prior("normal(0, 1)", "b")]',
        )
    ordered_priors = [prior for prior in model.priors if _is_ordered(model, prior)]
    for prior in ordered_priors:
        if not (is_identically_distributed(prior.distribution) and has_identical_members(prior)):
            message = (
                f"The elements of {format_name_list(prior.names)} are ordered and have different priors, so "
                "their normalising constant is unknown."
            )
            raise MixlangError(message, prior.span, "give all the elements one prior")
    for likelihood in model.likelihoods:
        for node in likelihood.distribution.walk_nodes():
            if node.is_mixture and _has_exchangeable_components(node, ordered_priors):
                message = (
                    "The mixture's components can swap labels, and each order is a mode that the marginal "
                    "likelihood must include."
                )
                raise MixlangError(message, likelihood.span, "order them, as in ordered(mu1, mu2) ~ N(0, 5)")
    validate_mode_coverage(model, posterior)


def validate_mode_coverage(model: CheckedModel, posterior: Posterior) -> None:
    """Raise if the chains of `posterior` do not move between all its relevant modes."""
    for problem in check_mode_coverage(model, posterior):
        message = f"The marginal likelihood cannot be estimated. {problem.message}"
        raise MixlangError(message, problem.span, problem.fix)


def _is_ordered(model: CheckedModel, prior: Prior) -> bool:
    return prior.ordered or model.parameters[prior.names[0]].kind == "ordered"


def _has_exchangeable_components(mixture: DistributionNode, ordered_priors: list[Prior]) -> bool:
    """Return whether two components of `mixture` differ only in parameter names, and one is not ordered."""
    ordered_names = {name for prior in ordered_priors for name in prior.names}

    def erase_names(expr: Expr) -> Expr:
        return map_leaves(expr, lambda leaf: Ref("") if isinstance(leaf, Ref) else leaf)

    forms, is_ordered = [], []
    for child in mixture.children:
        exprs = list(iter_argument_exprs(child))
        forms.append((*(node.display_name for node in child.walk_nodes()), *map(erase_names, exprs)))
        is_ordered.append(any(ref.name in ordered_names for ref in find_refs(*exprs)))
    return any(forms.count(form) > 1 and not flag for form, flag in zip(forms, is_ordered, strict=True))
