"""Statements of an R script that change the data or the model, and that `from_r` does not run."""

import numpy as np
import pytest

import mixlang

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=24), "w": RNG.normal(size=24), "k": np.arange(24) % 3, "g": np.arange(24) // 4}
DATA["y"] = np.exp(RNG.normal(size=24))
CALL = "m <- lmer(y ~ x + k + (1 | g), d)"


@pytest.mark.parametrize(
    "statement",
    [
        'for (v in c("x")) d[[v]] <- d[[v]] * 2',
        "d[, 2] <- d[, 2] * 2",
        'names(d)[1:2] <- c("w", "x")',
        'assign("d", d[1:6, ])',
        "d[, x := x * 2]",
        "d[k == 1, c('x', 'w') := list(0, 0)][]",
        "d[, n := .N][, `:=`(x = x * 2)]",
        "other <- d[, let(x = w)]",
        "data.table::setnames(d, 'w', 'x')",
        "set(x = d, j = 'x', value = 0)",
        'd[, c("x", "w")] <- scale(d[, c("x", "w")])',
    ],
)
def test_change_of_the_data_is_reported(statement):
    with pytest.warns(mixlang.MixlangWarning, match="line 1"):
        mixlang.from_r(f"{statement}\n{CALL}", DATA)


def test_update_of_the_model_is_reported():
    with pytest.warns(mixlang.MixlangWarning, match="line 2: This update is not read"):
        mixlang.from_r(f"{CALL}\nm2 <- update(m, . ~ . + w)", DATA)


def test_overwritten_factor_conversion_does_not_apply():
    with pytest.warns(mixlang.MixlangWarning, match="line 2"):
        model = mixlang.from_r(f"d$k <- factor(d$k)\nd$k <- as.numeric(d$k)\n{CALL}", DATA)

    assert "factor k" not in model.source


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f'op <- options(contrasts = c("contr.sum", "contr.poly"))\noptions(op)\n{CALL}', "may restore"),
        ("brm(bf(y ~ x) + bf(w ~ a * x, a ~ 1, nl = TRUE), d)", "after the first"),
        ("p <- get_prior(y ~ w, d)\nbrm(y ~ x, d, prior = p)", "`prior` must be"),
        ("p <- get_prior(y ~ x, d)\nd$y <- d$y * 100\nbrm(y ~ x, d, prior = p)", "`prior` must be"),
        ("brm(y ~ x, d, thin = 0)", "`thin` must be at least 1"),
    ],
)
def test_call_with_unknown_or_invalid_settings_is_rejected(script, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        mixlang.from_r(script, DATA)
