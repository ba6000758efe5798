"""What each construct is read as, what is refused, and where errors point."""

import pytest

import mixlang
from tests.latex.twins import simulate_data


def read_lines(text, normal_scale=None):
    return "; ".join(mixlang.Model.from_latex(text, normal_scale).source.splitlines())


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (r"m = ab + \beta x + SES_{ij} + f(x)", "m = ab + beta * x + SES_ij + f(x)"),
        (r"m = \beta_1x_i + \beta_jx_i^2 + a(x_i - 1)", "m = beta_1 * x_i + beta_j * x_i^2 + a * (x_i - 1)"),
        (r"m = bx_i \\ b \sim N(0, 1)", "m = b * x_i; b ~ N(0, 1)"),
        (r"V = \mathbf{SRS} \\ S = 1 \\ R = 1", "V = S * R * S; S = 1; R = 1"),
        (
            r"m = \frac12 x + \sqrt y + |z| + σ² − 2e^{x}",
            "m = 1 / 2 * x + sqrt(y) + abs(z) + sigma^2 - 2 * exp(x)",
        ),
        (r"m = \log x + \log(x)^2 + \exp\{-x\}", "m = log(x) + log(x)^2 + exp(-x)"),
        (r"m = \Phi^{-1}(p) + \text{logit}^{-1}[a]", "m = probit(p) + logistic(a)"),
        (r"m = x / 2 \times 10^3 + 2 \times 10^{-3}", "m = x / 2 * 10^3 + 0.002"),
        (
            r"m = \rho^k + x_i^\lambda + \beta^{age} + \gamma_0^\alpha",
            "m = rho^k + x_i^lambda + beta_age + gamma_alpha_0",
        ),
        (r"m = a_{j(i)} + b_{g_i} + c_\text{sex[i]} + d[g[i]]", "m = a_j[i] + b_g[i] + c_sex[i] + d[g[i]]"),
        (r"m = \beta [x_i - 1] + \mathbb{1}(x_i > 0)", "m = beta * (x_i - 1) + (x_i > 0)"),
        (r"{{y}_{ij}} = \beta _ { 0 j } + \bar\alpha", "y_ij = beta_0j + alpha_bar"),
        (r"m = x_i - \bar x", "m = x_i - mean(x)"),
        (r"m = \beta(\operatorname{t}_{\operatorname{1}})", "m = beta * (t == 1)"),
        (r"m = a + \\ + b \\ - c \quad (1.2)", "m = a + b - c"),
        (r"\left\{ \begin{array}{l} a = 1 \\ b = 2 \end{array} \right.", "a = 1; b = 2"),
        (
            r"s \sim_{iid} \text{Cauchy}^+(0, 5), \; b \sim t_3(0, 1)",
            "s ~ Cauchy(0, 5) T[0, ]; b ~ t(3, 0, 1)",
        ),
        (r"u_j \sim N(0, 1) \quad \forall j \in \{1, \ldots, 8\}", "u_j ~ N(0, 1), for j = 1, ..., 8"),
        (r"\mathbf u_j = (a_j, b_j)^\top \sim N(\mathbf 0, \Sigma)", "[a_j, b_j] ~ MVNormal(0, Sigma)"),
        (r"u_j \sim N_2(0, T), \quad u_j = (a_j, b_j)'", "[a_j, b_j] ~ MVNormal(0, T)"),
        (r"E(r_i) = 0, \text{var}(r_i) = \tau_{00} = \tau_0^2", "r_i ~ N(0, var=tau_0^2)"),
        (r"\Pr(y_i = 1 \mid x_i) = p", "Pr(y_i == 1) = p"),
        (r"\eta_i = \log[p_i / (1 - p_i)] = a", "logit(p_i) = eta_i; eta_i = a"),
        (r"m = x_{ij} - \bar{x}_{..}", "m = x_ij - mean(x)"),
        (r"m = a_{g[i]} \\ a_{g[i]} \sim N(0, 1)", "m = a_g[i]; a_g ~ N(0, 1)"),
        (r"y_i \sim \text{ZIPoisson}(p, \lambda)", "y_i ~ ZeroInflated(p, Poisson(lambda))"),
        (r"w = \mathbb{1}[\log(n) = 2]", "w = log(n) == 2"),
        (r"m = a - {b + c} + \underbrace{d x}_{\text{slope}}", "m = a - b + c + d * x"),
        (
            r"a \sim \text{Normal(-1, 1.5)} & \text{for $j = 1\dots 4$}",
            "a ~ Normal(-1, 1.5), for j = 1, ..., 4",
        ),
        (r"y_i \sim \operatorname{Binomial}(n_i = 1, p_i)", "y_i ~ Binomial(1, p_i)"),
        (r"y_i \sim \operatorname{Binomial}(n = 18, p_i)", "y_i ~ Binomial(18, p_i)"),
        (r"a_j &\sim N(0, 1) && \text{varying intercepts}", "a_j ~ N(0, 1)"),
        (r"s &\sim N(0, 1) && \text{[prior for the scale]}", "s ~ N(0, 1)"),
        (r"v &= \begin{pmatrix} a \\ b \end{pmatrix} & \text{[construct a vector]}", "v = [a, b]"),
        (
            r"R = \begin{bmatrix} 1 & \rho \\ \rho & 1 \end{bmatrix} \\ R \sim LKJ(4)",
            "R = [[1, rho], [rho, 1]]; R ~ LKJ(4)",
        ),
        (
            r"y_i \sim B(m_i, \phi_i) \\ \eta_i = \log(\phi_i / (1 - \phi_i)) \\ \eta_i = a",
            "y_i ~ Binomial(m_i, phi_i); logit(phi_i) = eta_i; eta_i = a",
        ),
        (
            r"y_i \sim P(m_i, \lambda_i) \\ \eta_i = \log(\lambda_i) \\ \eta_i = a",
            "y_i ~ Poisson(m_i * lambda_i); log(lambda_i) = eta_i; eta_i = a",
        ),
        (r"\beta_1, \dots, \beta_3 \sim N(0, 1)", "beta_1, beta_2, beta_3 ~ N(0, 1)"),
        (r"a, s \sim N(0, 1), \; s > 0", "a ~ N(0, 1); s ~ N(0, 1) T[0, ]"),
        (r"s \sim \text{Exp}(1) \\ s > 0", "s ~ Exp(1)"),
        (r"r \sim N(0, 1), \quad -1 < r < 1", "r ~ N(0, 1) T[-1, 1]"),
        (r"y_i \sim t_\nu(m, \sigma^2)", "y_i ~ t(nu, m, sigma)"),
        (r"m = \epsilon_i \\ \varepsilon_i \sim N(0, 1)", "m = epsilon_i; epsilon_i ~ N(0, 1)"),
        (r"a, s \sim N(0, 1), \; a, s > 0", "a ~ N(0, 1) T[0, ]; s ~ N(0, 1) T[0, ]"),
        (r"(a, s) \sim \text{HalfCauchy}(0, 1)", "a, s ~ HalfCauchy(0, 1)"),
        (r"m = \beta(\operatorname{factor(t)}_{\operatorname{6}})", "m = beta * (t == 6)"),
        (
            r"Y_i = P_i + R_i, \text{logit}(P_i) = a, \text{var}(R_i) = P_i (1 - P_i)",
            "Y_i ~ Bernoulli(P_i); logit(P_i) = a",
        ),
        (
            r"y_i = r_j + e_i, e_i \sim N(0, \sigma^2), r_j \sim N(0, \tau_\pi)",
            "y_i = r_j + e_i; e_i ~ N(0, var=sigma^2); r_j ~ N(0, var=tau_pi)",
        ),
        (r"\theta_j \sim N(\mu, \tau)", "theta_j ~ N(mu, tau)"),
        (r"u_j \sim N(0, \tau_{00})", "u_j ~ N(0, var=tau_00)"),
        (r"\text{index } j = \text{school}", "index j = school"),
        (
            r"\sigma^2 \sim \text{IG}(1, 1), r = \sigma",
            "sigma2 ~ InvGamma(1, 1); sigma = sqrt(sigma2); r = sigma",
        ),
    ],
)
def test_construct_has_one_reading(latex, expected):
    assert read_lines(f"$${latex}$$") == expected


@pytest.mark.parametrize(
    ("latex", "message", "highlighted"),
    [
        (r"m = a + \bx", r"`\bx` is not read", r"\bx"),
        (r"m = \text{a \input b}", r"`\input` is not read", r"\input"),
        (r"m = ab + a", "one name, and a product", "ab"),
        (r"m = a / 2 \sigma", "`a / (b c)` and `(a / b) c`", r"2 \sigma"),
        (r"m = \log x y", "`log(a b)` and `log(a) b`", r"\log x y"),
        (r"m = y_ij", "TeX takes only `i`", "_ij"),
        (r"m = \beta_10", "two readings", "0"),
        (r"m = 2 \frac{1}{2}", "two readings", r"\frac{1}{2}"),
        (r"m \sim \text{Exp}(1,000)", "starts with a zero", "000"),
        (r"m = a - \\ - b", "both sides of a line break", "-"),
        (r"m = {a + b}^2", "braces do not print", "{a + b}"),
        (r"u \sim N(0, \tau_{00}), r \sim N(0, s)", "name suggests a variance", r"\tau_{00}"),
        (r"m = a = b", "differ after substitution", "m = a = b"),
        (r"m = \beta^0 + \beta_0", "both be named `beta_0`", r"\beta_0"),
        (r"m = x_{i-1}", "neither labels nor indices", "x_{i-1}"),
        (r"m = W_j - \bar{W}", "over rows, and over groups", r"\bar{W}"),
        (r"m = \beta \quad (\text{age})", "not a statement", r"(\text{age})"),
        (r"m \sim N(0, 1) \quad \text{(truncated)}", "not a statement", r"\text{(truncated)}"),
        (r"m \sim N(0, 1), \; m > a", "one constant bound", "m"),
        (r"y_i \sim N(a, 1), \; y_i > 0", "one constant bound", "y_i"),
        (r"m \sim N(0, 1) && \text{if treated}", "not a statement", r"\text{if treated}"),
        (r"m = \beta & \text{age}", "not a statement", r"\text{age}"),
        (r"e_j \sim N(0, V_j)", "name suggests a variance", "V_j"),
        (r"u_j \sim N(0, \psi)", "name suggests a variance", r"\psi"),
        (r"u_j \sim N(0, \tau_\beta)", "name suggests a variance", r"\tau_\beta"),
        (r"\beta_{0j} = g + u_j, u_j \sim N(0, \tau)", "name suggests a variance", r"\tau"),
        (r"y_i \sim t_3(0, s^2), a \sim N(0, 100)", "two readings", "100"),
        (r"m = \phi x + \varphi z", "one symbol and two", r"\varphi"),
        (r"m = \epsilon_i, k = \varepsilon_i", "one symbol and two", r"\varepsilon_i"),
        (r"m = \mathbf{b} + b", "one symbol and two", "b"),
        (
            r"m = a_{g[i],t[i]} \\ (a_{j,1}, a_{j,3}) \sim N(0, S)",
            "must be numbered from 1",
            "a_{g[i],t[i]}",
        ),
        (r"y_i \mid z_i = 1 \sim N(0, 1)", "not expected", r"\mid"),
        (r"m \overset{approx}{\sim} N(0, 1)", "Only `iid`", r"\overset{approx}{\sim}"),
        (r"m ~ N(0, 1)", "is a space", "~"),
        (r"m = e^{2} \\ e \sim N(0, 1)", "Euler's number", "e^{2}"),
        (r"u_j \sim N(0, 1), j = 2, \dots, 8", "must start at 1", r"j = 2, \dots, 8"),
        (r"m = \begin{cases} a & x > 0 \end{cases}", "by cases", r"\begin{cases}"),
    ],
)
def test_error_points_at_its_cause(latex, message, highlighted):
    with pytest.raises(mixlang.MixlangError) as caught:
        mixlang.Model.from_latex(f"Text\n$${latex}$$")
    (diagnostic,) = caught.value.diagnostics
    assert message in diagnostic.message
    assert (diagnostic.span.line, diagnostic.span.text) == (2, highlighted)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\\newcommand{\\b}{c}\n$$a = 1$$", "newcommand"),
        ("\\iffalse\n$$a = 1$$\n\\fi", "iffalse"),
        ("The null is $b = 0$.", "a remark on it"),
        ("$$a = 1$$ with b = 2", "outside the mathematics"),
        ("$$a = 1$$\n+ b", "neither a statement nor prose"),
        ("$$a = 1", "not closed"),
        ("Only prose.", "no equation"),
        ("$$a = 1$$\n% mixlang: normal_scale var", "`sd` or `variance`"),
    ],
)
def test_text_outside_mathematics_is_never_skipped_if_it_may_matter(text, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        mixlang.Model.from_latex(text)


def test_comments_and_prose_are_skipped_and_native_lines_are_read():
    text = (
        "% $$a = 2$$\nSee Eq.~\\ref{a}, where $j$ indexes schools.\n$$a = 1 % + b\n$$\nb~N (0,\n  5)  # in $"
    )
    assert read_lines(text) == "a = 1; b ~ N(0, 5)"


MIXED_SCALES = r"$$y_i \sim N(a, \sigma^2) \\ a \sim N(0, 100) \\ z \sim N(0, 1)$$" + "\nb ~ N(0, 4)"


def test_bare_scale_beside_a_square_needs_normal_scale():
    with pytest.raises(mixlang.MixlangError, match="normal_scale") as caught:
        mixlang.Model.from_latex(MIXED_SCALES)
    assert [each.span.text for each in caught.value.diagnostics] == ["100"]
    assert (
        read_lines(MIXED_SCALES, "sd") == "y_i ~ N(a, var=sigma^2); a ~ N(0, 100); z ~ N(0, 1); b ~ N(0, 4)"
    )
    assert read_lines(MIXED_SCALES, "variance").endswith("a ~ N(0, var=100); z ~ N(0, var=1); b ~ N(0, 4)")
    assert read_lines(f"% mixlang: normal_scale sd\n{MIXED_SCALES}") == read_lines(MIXED_SCALES, "sd")


@pytest.mark.parametrize(("text", "normal_scale"), [("$$a = 1$$", "var"), (b"$$a = 1$$", None), (None, None)])
def test_invalid_argument_is_an_error(text, normal_scale):
    with pytest.raises(mixlang.MixlangError, match="must be"):
        mixlang.Model.from_latex(text, normal_scale)


def test_checker_error_points_into_the_latex():
    text = "$$\n\\sigma \\sim \\text{Exp}(1) \\\\\n\ny_i \\sim N(\\beta_{1} x_i, \\sigma)\n$$"
    with pytest.raises(mixlang.MixlangError) as caught:
        mixlang.Model.from_latex(text).check(simulate_data())
    origin = caught.value.diagnostics[0].span.origin
    assert (origin.line, origin.text) == (4, r"\beta_{1}")
    assert "read as: y_i ~ N(beta_1 * x_i, sigma)" in str(caught.value)
