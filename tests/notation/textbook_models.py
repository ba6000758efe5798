"""Models in the notations of several texts, each with a twin in the core notation, on simulated data."""

import numpy as np
import pandas as pd


def simulate_students():
    """Return 5 students in each of 3 classes in each of 8 schools. Class labels repeat across schools."""
    rng = np.random.default_rng(18)
    school, classroom = np.repeat(np.arange(8), 15), np.tile(np.repeat(np.arange(3), 5), 8)
    row_count = len(school)
    ses, size = rng.normal(size=row_count), rng.normal(size=8)[school]
    mean = 1 + size + rng.normal(size=8)[school] + (0.5 + rng.normal(0, 0.7, 8)[school]) * ses
    mean += rng.normal(0, 0.8, 24)[3 * school + classroom]
    columns = {
        "school": [f"s{index}" for index in school],
        "district": school // 2,
        "classroom": classroom,
        "rater": rng.permutation(np.arange(row_count) % 6),
        "sector": school % 2,
        "size": size,
        "experience": rng.normal(size=24)[3 * school + classroom],
        "sex": rng.choice(["female", "male"], row_count),
        "ses": ses,
        "x1": rng.normal(size=row_count),
        "se": rng.uniform(0.5, 1, row_count),
        "score": mean + rng.normal(size=row_count),
        "passed": rng.integers(0, 2, row_count),
        "count": rng.poisson(3, row_count) + 1,
    }
    return pd.DataFrame(columns)


DATA = simulate_students()

# The name, the printed equations, their twin, and the priors that both share.
TWINS = [
    (
        "raudenbush_slopes_as_outcomes",
        """index j = school
        score_ij = b0_j + b1_j * ses_ij + r_ij
        b0_j = g00 + g01 * sector_j + u0_j
        b1_j = g10 + u1_j
        r_ij ~ N(0, sigma)
        [u0_j, u1_j] ~ MVNormal(0, Sigma)""",
        """score[i] ~ N(g00 + g01 * sector[i] + u0[school[i]] + (g10 + u1[school[i]]) * ses[i], sigma)
        [u0[.], u1[.]] ~ MVNormal(0, Sigma)""",
        "g00, g01, g10, sigma, sigma_u0, sigma_u1 ~ N(0, 5)\nR ~ LKJCorr(2)",
    ),
    (
        "raudenbush_tau_matrix",
        """index j = school
        score_{ij} = β_{0j} + β_{1j} * (ses_{ij} - mean(ses, by=school)) + r_{ij}
        β_{0j} = γ_{00} + γ_{01} * size_j + u_{0j}
        β_{1j} = γ_{10} + γ_{11} * size_j + u_{1j}
        r_{ij} ~ N(0, var=σ^2)
        (u_{0j}, u_{1j}) ~ N([0, 0], T)
        T = [[τ_00, τ_01], [τ_10, τ_11]]""",
        """c[i] = ses[i] - mean(ses, by=school)
        mu[i] = γ_00 + γ_01 * size[i] + γ_10 * c[i] + γ_11 * size[i] * c[i]
          + u_0[school[i]] + u_1[school[i]] * c[i]
        score[i] ~ N(mu[i], σ)
        [u_0[.], u_1[.]] ~ MVNormal(0, diag(sqrt(τ_00), sqrt(τ_11)) * R * diag(sqrt(τ_00), sqrt(τ_11)))""",
        "γ_00, γ_01, γ_10, γ_11 ~ N(0, 5)\nσ, τ_00, τ_11 ~ Exp(1)\nR ~ LKJCorr(2)",
    ),
    (
        "raudenbush_three_levels",
        """index j = classroom
        index k = school
        score_ijk = pi_0jk + pi_1jk * ses_ijk + e_ijk
        pi_0jk = beta_00k + beta_01k * experience_jk + r_0jk
        pi_1jk = beta_10k
        beta_00k = gamma_000 + gamma_001 * size_k + u_00k
        beta_01k = gamma_010
        beta_10k = gamma_100 + u_10k
        e_ijk ~ N(0, sigma)
        r_0jk ~ N(0, s1)
        u_00k ~ N(0, s2)
        u_10k ~ N(0, s3)""",
        """mu[i] = gamma_000 + gamma_001 * size[i] + gamma_010 * experience[i] + gamma_100 * ses[i]
          + r_0[classroom[i], school[i]] + u_00[school[i]] + u_10[school[i]] * ses[i]
        score[i] ~ N(mu[i], sigma)
        r_0[.] ~ N(0, s1)
        u_00[.] ~ N(0, s2)
        u_10[.] ~ N(0, s3)""",
        "gamma_000, gamma_001, gamma_010, gamma_100, sigma, s1, s2, s3 ~ N(0, 5)",
    ),
    (
        "raudenbush_growth_curve",
        """index i = school
        score_ti = pi_0i + pi_1i * ses_ti + e_ti
        pi_0i = beta_00 + beta_01 * size_i + r_0i
        pi_1i = beta_10 + r_1i
        e_ti ~ N(0, sigma)
        [r_0i, r_1i] ~ N(0, [[s0^2, 0], [0, tau_11]])""",
        """mu[i] = beta_00 + beta_01 * size[i] + beta_10 * ses[i] + r_0[school[i]] + r_1[school[i]] * ses[i]
        score[i] ~ N(mu[i], sigma)
        r_0[.] ~ N(0, s0)
        r_1[.] ~ N(0, sqrt(tau_11))""",
        "beta_00, beta_01, beta_10 ~ N(0, 5)\nsigma, s0, tau_11 ~ Exp(1)",
    ),
    (
        "raudenbush_logistic",
        """index j = school
        passed_ij ~ Bernoulli(phi_ij)
        logit(phi_ij) = eta_ij
        eta_ij = beta_0j + beta_1j * ses_ij
        beta_0j = gamma_00 + u_0j
        beta_1j = gamma_10
        u_0j ~ N(0, var=tau_00)""",
        """passed[i] ~ Bernoulli(logistic(gamma_00 + gamma_10 * ses[i] + u_0[school[i]]))
        u_0[.] ~ N(0, sqrt(tau_00))""",
        "gamma_00, gamma_10 ~ N(0, 2)\ntau_00 ~ Exp(1)",
    ),
    (
        "snijders_combined_form",
        """index j = school
        score_ij = gamma_00 + gamma_10 * x_1ij + gamma_01 * size_j + U_0j + U_1j * x_1ij + R_ij
        R_ij ~ N(0, var=sigma^2)
        [U_0j, U_1j] ~ N(0, [[tau_0^2], [tau_01, tau_1^2]])""",
        """mu[i] = gamma_00 + gamma_10 * x1[i] + gamma_01 * size[i] + U_0[school[i]] + U_1[school[i]] * x1[i]
        score[i] ~ N(mu[i], sigma)
        [U_0[.], U_1[.]] ~ MVNormal(0, diag(tau_0, tau_1) * R * diag(tau_0, tau_1))""",
        "gamma_00, gamma_10, gamma_01 ~ N(0, 5)\nsigma, tau_0, tau_1 ~ Exp(1)\nR ~ LKJCorr(1)",
    ),
    (
        "snijders_crossed",
        """index j = school
        index k = rater
        score_{i,j,k} = gamma_0 + U_0j + W_0k + R_{i,j,k}
        R_ijk ~ t(4, 0, sigma)
        U_0j, W_0k ~ N(0, tau)""",
        """score[i] ~ t(4, gamma_0 + U_0[school[i]] + W_0[rater[i]], sigma)
        U_0[.] ~ N(0, tau)
        W_0[.] ~ N(0, tau)""",
        "gamma_0, sigma, tau ~ N(0, 5)",
    ),
    (
        "snijders_nested_with_one_stem",
        """index j = school
        index k = district
        score_ijk = mu + u_j + u_k + e_ijk
        e_ijk ~ N(0, sigma)
        u_j ~ N(0, s1)
        u_k ~ N(0, s2)""",
        """score[i] ~ N(mu + u_j[school[i]] + u_k[district[i]], sigma)
        u_j[.] ~ N(0, s1)
        u_k[.] ~ N(0, s2)""",
        "mu, sigma, s1, s2 ~ N(0, 5)",
    ),
    (
        "gelman_group_predictor",
        """index j = school
        score_i ~ N(alpha_j[i] + beta * ses_i, var=sigma^2_y), for i = 1, ..., 120
        alpha_j ~ N(gamma_0 + gamma_1 * size_j, var=sigma^2_alpha), for j = 1, ..., 8""",
        """score[i] ~ N(alpha[school[i]] + beta * ses[i], sigma_y)
        alpha[j] ~ N(gamma_0 + gamma_1 * size[j], sigma_alpha)""",
        "beta, gamma_0, gamma_1 ~ N(0, 100)\nsigma_y, sigma_alpha ~ Uniform(0, 100)",
    ),
    (
        "gelman_varying_slopes",
        """index j = school
        score_i ~ N(alpha_{j[i]} + beta_{j[i]} * ses_i, sigma_y), for i = 1, ..., n
        [alpha_j, beta_j] ~ N([mu_alpha, mu_beta],
          [[sigma_alpha^2, rho * sigma_alpha * sigma_beta],
           [rho * sigma_alpha * sigma_beta, sigma_beta^2]]), for j = 1, ..., J
        rho ~ Uniform(-1, 1)""",
        """score[i] ~ N(alpha[school[i]] + beta[school[i]] * ses[i], sigma_y)
        [alpha[.], beta[.]] ~ MVNormal([mu_alpha, mu_beta], S * rho * S)
        S = diag(sigma_alpha, sigma_beta)
        rho ~ LKJCorr(1)""",
        "mu_alpha, mu_beta ~ N(0, 10)\nsigma_y, sigma_alpha, sigma_beta ~ Half-Cauchy(0, 5)",
    ),
    (
        "gelman_two_error_terms",
        """index j = school
        score_i = alpha_j[i] + beta * ses_i + epsilon_i
        alpha_j = a + b * size_j + eta_j
        epsilon_i ~ N(0, sigma_y)
        eta_j ~ N(0, sigma_alpha)""",
        """score[i] ~ N(a + b * size[i] + eta[school[i]] + beta * ses[i], sigma_y)
        eta[.] ~ N(0, sigma_alpha)""",
        "a, b, beta, sigma_y, sigma_alpha ~ N(0, 5)",
    ),
    (
        "gelman_logistic_with_regions",
        """index j = school
        index k = district
        Pr(passed_i = 1) = logit^-1(alpha_j[i] + beta * ses_i)
        alpha_j ~ N(gamma_k[j] + g * size_j, sigma_alpha), for j = 1, ..., 8
        gamma_k ~ N(0, sigma_gamma), for k = 1, ..., 4""",
        """passed[i] ~ Bernoulli(logistic(alpha[school[i]] + beta * ses[i]))
        alpha[j] ~ N(gamma[district[j]] + g * size[j], sigma_alpha)
        gamma[.] ~ N(0, sigma_gamma)""",
        "beta, g, sigma_alpha, sigma_gamma ~ N(0, 2)",
    ),
    (
        "gelman_overdispersed_poisson",
        """count_i ~ Poisson(se_i * exp(mu + alpha_rater[i] + epsilon_i))
        alpha_j ~ N(0, sigma_alpha)
        epsilon_i ~ N(0, sigma_epsilon)""",
        """count[i] ~ Poisson(se[i] * exp(mu + alpha[rater[i]] + epsilon[row[i]]))
        alpha[.] ~ N(0, sigma_alpha)
        epsilon[.] ~ N(0, sigma_epsilon)""",
        "mu, sigma_alpha, sigma_epsilon ~ N(0, 2)",
    ),
    (
        "gelman_known_standard_errors",
        """score_j ~ N(theta_j, se_j)
        theta_j ~ N(mu, tau), for j = 1, ..., 120""",
        """score[i] ~ N(theta[row[i]], se[i])
        theta[.] ~ N(mu, tau)""",
        "mu, tau ~ N(0, 5)",
    ),
    (
        "gelman_log_outcome",
        "log(count_i) = a + b * ses_i + e_i\ne_i ~ N(0, s)",
        "log(count[i]) ~ N(a + b * ses[i], s)",
        "a, b ~ Student-t(3, 0, 5)\ns ~ Log-Normal(0, 1)",
    ),
    (
        "mcelreath_first_edition",
        """passed_i ~ Binomial(1, p_i)
        logit(p_i) = alpha + alpha_{SCHOOL[i]} + alpha_{RATER[i]} + (beta_P + beta_PC * sector_i) * ses_i
        alpha_SCHOOL ~ Normal(0, sigma_SCHOOL)
        alpha_RATER ~ Normal(0, sigma_RATER)""",
        """passed[i] ~ Binomial(1, p[i])
        logit(p[i]) = alpha + alpha_SCHOOL[school[i]] + alpha_RATER[rater[i]]
          + beta_P * ses[i] + beta_PC * sector[i] * ses[i]
        alpha_SCHOOL[.] ~ N(0, sigma_SCHOOL)
        alpha_RATER[.] ~ N(0, sigma_RATER)""",
        "alpha, beta_P, beta_PC ~ Normal(0, 10)\nsigma_SCHOOL, sigma_RATER ~ HalfCauchy(0, 1)",
    ),
    (
        "mcelreath_second_edition",
        """passed_i ~ Binomial(1, p_i)
        logit(p_i) = alpha_school[i] + gamma_rater[i] + beta_sex[i]
        beta_j ~ Normal(0, 0.5), for j = 1..2
        alpha_j ~ Normal(alpha_bar, sigma_alpha), for j = 1..8
        gamma_j ~ Normal(0, sigma_gamma), for j = 1..6""",
        """passed[i] ~ Binomial(1, logistic(alpha[school[i]] + gamma[rater[i]] + beta[sex[i]]))
        beta[.] ~ N(0, 0.5)
        alpha[.] ~ N(alpha_bar, sigma_alpha)
        gamma[.] ~ N(0, sigma_gamma)""",
        "alpha_bar ~ Normal(0, 1.5)\nsigma_alpha, sigma_gamma ~ Exponential(1)",
    ),
    (
        "mcelreath_noncentered",
        """passed_i ~ Bernoulli(p_i)
        logit(p_i) = alpha_bar + z_school[i] * sigma_school + a_rater[i]
        z_j ~ Normal(0, 1)
        a_rater = w_rater * sigma_rater
        w_rater ~ Normal(0, 1)""",
        """passed[i] ~ Bernoulli(logistic(eta[i]))
        eta[i] = alpha_bar + z[school[i]] * sigma_school + w[rater[i]] * sigma_rater
        z[.], w[.] ~ N(0, 1)""",
        "alpha_bar ~ Normal(0, 1.5)\nsigma_school, sigma_rater ~ Exponential(1)",
    ),
    (
        "mcelreath_varying_slopes",
        """score_i ~ Normal(mu_i, sigma)
        mu_i = alpha_{SCHOOL[i]} + beta_{SCHOOL[i]} * ses_i
        [alpha_SCHOOL, beta_SCHOOL] ~ MVNormal([alpha, beta], S)
        S = [[sigma_alpha, 0], [0, sigma_beta]] R [[sigma_alpha, 0], [0, sigma_beta]]""",
        """score[i] ~ N(alpha_SCHOOL[school[i]] + beta_SCHOOL[school[i]] * ses[i], sigma)
        S = diag(sigma_alpha, sigma_beta) * R * diag(sigma_alpha, sigma_beta)
        [alpha_SCHOOL[.], beta_SCHOOL[.]] ~ MVNormal([alpha, beta], S)""",
        "alpha, beta ~ Normal(5, 2)\nsigma, sigma_alpha, sigma_beta ~ Exponential(1)\nR ~ LKJcorr(2)",
    ),
    (
        "mcelreath_latent_outcome",
        """score_i ~ Normal(D_true_i, se_i)
        D_true_i ~ Normal(mu_i, sigma)
        mu_i = alpha_school[i] + beta * ses_i
        alpha_j ~ Normal(0, 1)""",
        """score[i] ~ N(D_true[row[i]], se[i])
        D_true[j] ~ N(alpha[school[j]] + beta * ses[j], sigma)
        alpha[.] ~ N(0, 1)""",
        "beta ~ Normal(0, 0.5)\nsigma ~ Exponential(1)",
    ),
    (
        "barreda_brackets",
        """score_{[i]} ~ t(nu, mu_{[i]}, sigma)
        mu_{[i]} = Intercept + sex + school_{[school_{[i]}]} + sex:school_{[school_{[i]}]}
        [school_{[•]}, sex:school_{[•]}] ~ MVNormal([0, 0], Sigma)
        Sigma = S R S
        S = [[sigma_school, 0], [0, sigma_{sex:school}]]""",
        """score[i] ~ t(nu, Intercept + sex + school[school[i]] + sex:school[school[i]], sigma)
        [school[.], sex:school[.]] ~ MVNormal(0, Sigma)""",
        "Intercept, sex, sigma, sigma_school, sigma_sex:school ~ t(3, 0, 12)\n"
        "nu ~ gamma(2, 0.1)\nR ~ LKJCorr(2)",
    ),
    (
        "barr_subjects_and_items",
        """index s = school
        index i = rater
        score_si = beta_0 + S_0s + I_0i + (beta_1 + S_1s) * ses_si + e_si
        (S_0s, S_1s) ~ N(0, [[tau_00^2, rho * tau_00 * tau_11], [rho * tau_00 * tau_11, tau_11^2]])
        I_0i ~ N(0, omega_00)
        e_si ~ N(0, sigma)""",
        """mu[i] = beta_0 + S_0[school[i]] + I_0[rater[i]] + beta_1 * ses[i] + S_1[school[i]] * ses[i]
        score[i] ~ N(mu[i], sigma)
        [S_0[.], S_1[.]] ~ MVNormal(0, diag(tau_00, tau_11) * rho * diag(tau_00, tau_11))
        I_0[.] ~ N(0, omega_00)""",
        "beta_0, beta_1, tau_00, tau_11, omega_00, sigma ~ N(0, 5)\nrho ~ LKJCorr(3)",
    ),
    (
        "equatiomatic_linear",
        "score = alpha + beta_1 * ses + beta_2 * sex_male + beta_3 * (ses * sex_male) + epsilon\n"
        "epsilon ~ N(0, sigma)",
        """male[i] = sex[i] == "male"
        score[i] ~ N(alpha + beta_1 * ses[i] + beta_2 * male[i] + beta_3 * ses[i] * male[i], sigma)""",
        "alpha, beta_1, beta_2, beta_3, sigma ~ N(0, 5)",
    ),
    (
        "equatiomatic_mixed",
        """score_i ~ N(mu, var=sigma^2)
        mu = alpha_{j[i]} + beta_{1j[i]} * ses
        [alpha_j, beta_1j] ~ N([gamma_0 + gamma_1 * size, mu_{beta_{1j}}],
          [[sigma_{alpha_{j}}^2, rho_alpha_j_beta_1j], [rho_beta_1j_alpha_j, sigma_{beta_{1j}}^2]]),
          for school j = 1, ..., J""",
        """score[i] ~ N(alpha[school[i]] + beta_1[school[i]] * ses[i], sigma)
        S = diag(sigma_alpha_j, sigma_beta_1j)
        [alpha[j], beta_1[j]] ~ MVNormal([gamma_0 + gamma_1 * size[j], mu_beta_1j], S * R * S)""",
        "gamma_0, gamma_1, mu_beta_1j, sigma, sigma_alpha_j, sigma_beta_1j ~ N(0, 5)\nR ~ LKJCorr(2)",
    ),
    (
        "three_correlations_and_a_block",
        """index j = school
        score[i, j] = a[j] + b[j] * ses[i, j] + c[j] * x1[i, j] + d[j] * se[i, j] + e[i, j]
        e[i, j] ~ N(0, sigma_j)
        sigma_j ~ Exp(1)
        [a[j], d[j], b[j], c[j]] ~ MVNormal([m, 1, 2, 3], [[sa^2], [0, 4], [r1 * sa * sb, 0, sb^2],
          [r2 * sa * sc, 0, sb * sc * r3, sc^2]])
        r1, r2, r3 ~ Uniform(-1, 1)""",
        """mu[i] = a[school[i]] + b[school[i]] * ses[i] + c[school[i]] * x1[i] + d[school[i]] * se[i]
        score[i] ~ N(mu[i], sigma[school[i]])
        sigma[.] ~ Exp(1)
        [a[.], b[.], c[.]] ~ MVNormal([m, 2, 3], diag(sa, sb, sc) * R * diag(sa, sb, sc))
        d[.] ~ N(1, 2)
        R ~ LKJCorr(1)""",
        "m, sa, sb, sc ~ N(0, 5)",
    ),
    (
        "error_term_in_brackets",
        """score[i] = b0[school[i]] + b1 * ses[i] + e[i]
        e[i] ~ Laplace(0, s)
        b0[j] = g + u[j]
        u[j] ~ N(0, tau)""",
        """score[i] ~ Laplace(g + u[school[i]] + b1 * ses[i], s)
        u[.] ~ N(0, tau)""",
        "g, b1, s, tau ~ N(0, 5)",
    ),
]
