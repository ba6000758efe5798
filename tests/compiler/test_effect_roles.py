import pytest

from mixlang.ir.printer import format_ir_expression
from tests.compiler.study import check_source


@pytest.mark.parametrize(
    ("text", "population", "groups"),
    [
        ("N(a + u[L[i]], s); u[.] ~ N(0, t); a, s, t ~ N(0, 1)", "a", ["L a 0 t"]),
        ("N(u[L[i]], 1); u[j] ~ t(3, a, t); a, t ~ N(0, 1)", "a", ["L a a t"]),
        ("N(u[L[i]], 1); u[j] = a + t * e[j]; e[.], a ~ N(0, 1); t ~ Exp(1)", "a", ["L a 0 t"]),
        ("N(a + b * x[i] + x[i] * t * e[L[i]], 1); e[.], a, b ~ N(0, 1); t ~ Exp(1)", "a b", ["L b 0 t"]),
        ("N(u[L[i]], 1); u[j] ~ N(g * uranium[j] + a, t); a, g, t ~ N(0, 1)", "g a", ["L a g*uranium+a t"]),
        (
            "N(u[L[i]], 1); u[j] ~ N(v[site[j]], t); v[j] ~ N(a, s); a, s, t ~ N(0, 1)",
            "a",
            ["L a v[site] t", "site a a s"],
        ),
        (
            "N(u[L[i]] + v[C[i]], 1); u[j] ~ N(a, t); v[.] ~ N(0, t); a, t ~ N(0, 1)",
            "a",
            ["L a a t", "C a 0 t"],
        ),
        ("N(a + u[L[i]] * x[i], 1); u[.] ~ N(0, t); a, t ~ N(0, 1)", "a", ["L u 0 t"]),
        ("N(a + u[home[i]] - u[away[i]], 1); u[.] ~ N(0, t); a, t ~ N(0, 1)", "a", ["away|home u 0 t"]),
        (
            "N(a + u[L[i]], 1); u[j] ~ N(v[site[j]], t); v[.] ~ N(0, t); a, t ~ N(0, 1)",
            "a",
            ["L a v[site] t", "site a 0 t"],
        ),
        (
            "N(a + s * p[L[i]] + (b + r * p[L[i]] + t * q[L[i]]) * x[i], 1); "
            "a, b, r, p[.], q[.] ~ N(0, 1); s, t ~ Exp(1)",
            "a b",
            ["L p 0 1", "L q 0 t"],
        ),
        ("N(m[A[i]], s[A[i]]); m[.], s[.] ~ N(0, 1)", "m[a] m[c]", []),
        ("N(a * exp(-(r + u[L[i]]) * x[i]), 1); u[.] ~ N(0, t); a, r, t ~ N(0, 1)", "a r", ["L r 0 t"]),
        (
            "N(a + u[L[i]], exp(b + v[L[i]])); [u[.], v[.]] ~ MVNormal(0, Sigma); "
            "a, b, sigma_u, sigma_v ~ N(0, 1); R ~ LKJCorr(1)",
            "a b",
            ["L a 0 sigma_u", "L b 0 sigma_v"],
        ),
        (
            "N(L[L[i]] + C:L[L[i]], 1); [L[j], C:L[j]] ~ MVNormal([a, C], Sigma); "
            "a, C, sigma_L, sigma_C:L ~ N(0, 1); R ~ LKJCorr(1)",
            "a C1 C2",
            ["L a a sigma_L", "L C1 C1 sigma_C1:L", "L C2 C2 sigma_C2:L"],
        ),
        (
            "N(a + C + sigma_L * L[L[i]] + sigma_C:L * C:L[L[i]], 1); a, C, L[.], C:L[.] ~ N(0, 1); "
            "sigma_L, sigma_C:L ~ Exp(1)",
            "a C1 C2",
            ["L a 0 sigma_L", "L C1 0 sigma_C1:L", "L C2 0 sigma_C2:L"],
        ),
    ],
)
def test_effect_roles_do_not_depend_on_notation(text, population, groups):
    model = check_source(f"y[i] ~ {text}")
    assert [effect.label for effect in model.population_effects] == population.split()
    assert groups == [
        " ".join(
            [g.group, g.term, *(format_ir_expression(e, model).replace(" ", "") for e in (g.location, g.sd))]
        )
        for g in model.group_effects
    ]


def test_thresholds_called_intercept_name_the_varying_intercepts():
    model = check_source(
        "rating[i] ~ OrderedLogistic(x + L[L[i]], Intercept); L[.] ~ N(0, t); Intercept[.], x, t ~ N(0, 1)"
    )
    assert [effect.label for effect in model.population_effects] == [
        "Intercept[1]",
        "Intercept[2]",
        "Intercept[3]",
        "x",
    ]
    assert (model.group_effects[0].term, model.group_effects[0].population_label) == ("Intercept", None)


def test_each_category_has_its_own_predictor():
    model = check_source(
        "C[i] ~ Categorical(softmax(0, mug[i], mum[i])); "
        "mug[i] = Intercept_mug + x_mug + L_mug[L[i]]; mum[i] = Intercept_mum + x_mum + L_mum[L[i]]; "
        "Intercept_mug, x_mug, Intercept_mum, x_mum, t ~ N(0, 1); L_mug[.], L_mum[.] ~ N(0, t)"
    )
    assert model.likelihoods[0].categories == ("b", "g", "m")
    assert [group.population_label for group in model.group_effects] == ["Intercept_mug", "Intercept_mum"]
