"""The choice of the models and settings for which the Gibbs sampler is faster than NUTS."""

from itertools import combinations

from mixlang.inference.gibbs.structure import LinearMixedModel, find_parent_levels, require_property
from mixlang.inference.posterior import Settings

MIN_WARMUP = 200  # fewer iterations cannot show the autocorrelation
MAX_FEW_LEVELS = 6  # with so few, the posterior of an sd has a long tail and a funnel
MIN_SLOPE_EFFECTS = 60  # of one factor with slopes
MIN_MANY_COEFFICIENTS = 50
MAX_PARTNER_SIZE = 24  # effects of one factor that are updated jointly with those of another


def allows_gibbs(settings: Settings) -> bool:
    """Return whether `settings` leave the choice of the sampler open. An option of NUTS selects NUTS."""
    has_nuts_option = settings.target_accept is not None or settings.max_depth != Settings.max_depth
    is_native = settings.backend == "native" and settings.optimize and not settings.prior_only
    return is_native and not has_nuts_option and settings.max_warmup >= MIN_WARMUP


def require_advantage(model: LinearMixedModel) -> None:
    """Raise an `UnsuitableModelError` if whitened NUTS samples `model` about as fast."""
    factors = sorted(model.factors, key=lambda factor: factor.level_count)
    require_property(all(factor.level_count > 1 for factor in factors), "several levels of each factor")
    require_property(
        all(factor.level_count < len(model.outcome) for factor in factors), "replicates within levels"
    )
    if len(model.coefficients) >= MIN_MANY_COEFFICIENTS:
        return
    require_property(factors, "group effects or many coefficients")
    if factors[1:]:
        is_tree = all(
            find_parent_levels(child, parent) is not None for parent, child in combinations(factors, 2)
        )
        parent_size = max(factor.level_count * len(factor.columns) for factor in factors[:-1])
        has_many_terms = any(len(factor.columns) > 2 for factor in factors)
        is_hard = not is_tree or parent_size <= MAX_PARTNER_SIZE or has_many_terms
        require_property(is_hard, "crossed factors, few parent levels or many terms")
        return
    level_count, term_count = factors[0].level_count, len(factors[0].columns)
    has_many_slopes = term_count > 2 or (term_count > 1 and level_count * term_count >= MIN_SLOPE_EFFECTS)
    require_property(level_count <= MAX_FEW_LEVELS or has_many_slopes, "a hard posterior")
