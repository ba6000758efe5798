import pytest

import mixlang


@pytest.mark.parametrize(
    ("old", "update", "expected"),
    [
        ("y ~ x + (1 | subject)", ". ~ . + z", "y ~ x + z + (1 | subject)"),
        ("y ~ x + (1 | subject)", "~ . - (1|subject) + (x | subject)", "y ~ x + (x | subject)"),
        ("y ~ x * g", ". ~ . - x:g", "y ~ x + g"),
        ("y ~ x + x * z", ". ~ . - x", "y ~ z + z:x"),
        ("y ~ x + z", ". ~ .^2", "y ~ x * z"),
        ("y ~ x", ". ~ . - x", "y ~ 1"),
        ("y ~ 1 + x", ". ~ . - 1", "y ~ 0 + x"),
        ("y ~ I(x * 0.5)", "z ~ .", "z ~ I(x * 0.5)"),
        ("x ~ z", "log(.) ~ .", "log(x) ~ z"),
        ("y ~ x", "sigma ~ . + z", ["y ~ x", "sigma ~ z"]),
        (["y ~ x", "sigma ~ z"], "sigma ~ . + x", ["y ~ x", "sigma ~ z + x"]),
    ],
)
def test_update_equals_the_formula_written_in_full(trials, old, update, expected):
    def get_source(model):
        return [line.replace("z:x", "x:z") for line in model.source.splitlines() if not line.startswith("#")]

    assert get_source(mixlang.formula(old, trials).update(update)) == get_source(
        mixlang.formula(expected, trials)
    )


def test_priors_and_options_are_kept_unless_replaced(trials):
    slope, scale = mixlang.prior("normal(0, 7)"), mixlang.prior("exponential(3)", "sigma")
    model = mixlang.formula(
        "y ~ g", trials, coding="treatment", priors=[mixlang.prior("normal(0, 1)"), scale]
    )
    expected = mixlang.formula("y ~ g", trials, coding="treatment", family="student", priors=[slope, scale])
    assert model.update(priors=slope, family="student") == expected
    assert model.update(keep_priors=False) == mixlang.formula("y ~ g", trials, coding="treatment")


def test_invalid_updates_are_rejected(model):
    with pytest.raises(mixlang.MixlangError, match="no term"):
        model.update(". ~ . - (x | subject)")
    with pytest.raises(mixlang.MixlangError, match="no option `famly`"):
        model.update(famly="student")
    with pytest.raises(mixlang.MixlangError, match=r"mixlang\.formula"):
        mixlang.Model(model.source).update(". ~ . + z")
