"""Writes the SIMULATED data of the examples: `python examples/simulate.py`. Nobody was measured.

It uses NumPy alone, so a fit that recovers `TRUTH` is a check on mixlang from outside.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

# The values behind each file, under the names that its model gives them.
TRUTH = {
    "regression": {"alpha": 45, "beta": 0.6, "sigma": 4},
    "heights": {
        "Intercept": 155.5,
        "A1": 8.5,
        "sigma": 5.4,
        "nu": 4,
        "sigma_S": 3,
        "sigma_L": 4.3,
        "sigma_A1:L": 4.3,  # by chance, the 15 slopes that are drawn vary only half as much
        "R[Intercept,A1]": -0.8,
    },
    "logistic": {"Intercept": -0.5, "armdrug": 1, "b_age": -0.4, "sigma_clinic": 0.7},
    "counts": {"Intercept": 0.8, "habitat1": 0.6, "habitat2": -0.1, "shape": 3, "sigma_site": 0.4},
    "ordinal": {
        "theta[1]": -2,
        "theta[2]": -0.7,
        "theta[3]": 0.5,
        "theta[4]": 2,
        "versionnew": 0.9,
        "sigma_rater": 0.8,
    },
    "scale": {"Intercept": 50, "dose": 3, "Intercept_sigma": 1, "dose_sigma": 0.3},
    "growth": {"mu_top": 4.5, "sigma_top": 0.2, "midpoint": 30, "rate": 0.12, "sigma": 3},
    "measurement_error": {"alpha": 1, "beta": 0.8, "sigma": 0.7, "mu_x": 5, "sigma_x": 1},
    "imputation": {"Intercept": 20, "b_protein": 10, "b_age": -0.3, "sigma": 4, "sigma_protein": 0.3},
    "weights": {"Intercept": -1, "dose": 0.4},
    "responses": {"hours_reading": 2, "hours_maths": 3, "sigma_maths": 10, "R[reading,maths]": 0.5},
    "item_response": {"mu_b": 0, "sigma_b": 1, "sigma_a": 0.4},
    "phylogeny": {"Intercept": 2, "mass": 0.5, "sigma": 0.5, "sigma_u": 1},
    "time_series": {"Intercept": 55, "b_sleep": 2, "phi": 0.5, "sigma": 6, "sigma_person": 8},
    "smooth": {
        "Intercept": 40,
        "b_traffic": 3,
        "steps[1]": 0.6,
        "steps[2]": 0.3,
        "steps[3]": 0.1,
        "sigma": 4,
    },
}


def compute_logistic(x):
    """Return the inverse logit of `x`."""
    return 1 / (1 + np.exp(-x))


def cross_indices(outer_count, inner_count):
    """Return both indices of every cell of an `outer_count` by `inner_count` table."""
    return np.divmod(np.arange(outer_count * inner_count), inner_count)


def simulate_regression(rng: Generator, truth):
    """Simulate weights that are linear in height, with the parameters in `truth`."""
    height = rng.normal(155, 8, 150).round(1)
    weight = rng.normal(truth["alpha"] + truth["beta"] * (height - height.mean()), truth["sigma"])
    return {"height": height, "weight": weight.round(1)}


def simulate_heights(rng: Generator, truth):
    """Simulate the design in Barreda and Silbert's *Bayesian Multilevel Models for Repeated Measures Data*.

    Fifteen listeners (L) each judge 139 speakers (S), who are boys, girls, men and women (C_v). For each they
    give a height and a category (C), which implies an apparent age (A) and gender (G).

    Fifteen listeners (L) each judge 139 speakers (S), who are boys, girls, men and women (C_v). For each they
    give a height and a category (C), which implies an apparent age (A) and gender (G).
    """
    kinds = np.repeat(["b", "g", "m", "w"], [27, 19, 45, 48])
    typical_tract = pd.Series(kinds).map({"b": 12.6, "g": 11.9, "m": 15.0, "w": 13.0}).to_numpy()
    tract = typical_tract + rng.normal(0, 0.5, len(kinds))
    listener, speaker = cross_indices(15, len(kinds))
    kind = kinds[speaker]

    adult = rng.random(len(kind)) < pd.Series(kind).map({"b": 0.12, "g": 0.08, "m": 0.93, "w": 0.8})
    male = rng.random(len(kind)) < pd.Series(kind).map({"b": 0.55, "g": 0.25, "m": 0.99, "w": 0.12})
    male &= ~adult | (kind == "m")

    sds, r = np.array([truth["sigma_L"], truth["sigma_A1:L"]]), truth["R[Intercept,A1]"]
    mean, slope = rng.multivariate_normal([0, 0], np.outer(sds, sds) * [[1, r], [r, 1]], 15)[listener].T
    speaker_effect = rng.normal(0, truth["sigma_S"], len(kinds))[speaker]
    expected = truth["Intercept"] + 10 * (kind == "m") + mean + (truth["A1"] + slope) * np.where(adult, 1, -1)
    return {
        "L": listener + 1,
        "S": speaker + 1,
        "height": (expected + speaker_effect + truth["sigma"] * rng.standard_t(truth["nu"], len(kind))).round(
            1
        ),
        "C": np.where(adult, np.where(male, "m", "w"), np.where(male, "b", "g")),
        "A": np.where(adult, "a", "c"),
        "G": np.where(male, "m", "f"),
        "C_v": kind,
        "vtl": tract[speaker].round(1),
    }


def simulate_logistic(rng: Generator, truth):
    """Simulate recoveries in 16 clinics, with the parameters in `truth`."""
    clinic, patient = cross_indices(16, 30)
    treated, age = patient % 2, rng.integers(25, 80, len(clinic))
    log_odds = truth["Intercept"] + truth["armdrug"] * treated + truth["b_age"] * (age - 50) / 10
    p = compute_logistic(log_odds + rng.normal(0, truth["sigma_clinic"], 16)[clinic])
    arm = np.where(treated, "drug", "placebo")
    return {"clinic": clinic + 1, "arm": arm, "age": age, "recovered": rng.binomial(1, p)}


def simulate_counts(rng: Generator, truth):
    """Simulate overdispersed bird counts at 20 sites, with the parameters in `truth`."""
    site, visit = cross_indices(20, 12)
    habitat, hours = visit % 3, rng.integers(1, 7, len(site))
    effects = np.array([truth["habitat1"], truth["habitat2"], -truth["habitat1"] - truth["habitat2"]])
    mean = hours * np.exp(
        truth["Intercept"] + effects[habitat] + rng.normal(0, truth["sigma_site"], 20)[site]
    )
    return {
        "site": site + 1,
        "habitat": np.array(["forest", "meadow", "town"])[habitat],
        "hours": hours,
        "birds": rng.poisson(rng.gamma(truth["shape"], mean / truth["shape"])),
    }


def simulate_ordinal(rng: Generator, truth):
    """Simulate five-point ratings by 30 raters, with the parameters in `truth`."""
    rater, trial = cross_indices(30, 12)
    new = trial % 2
    liking = rng.logistic(truth["versionnew"] * new + rng.normal(0, truth["sigma_rater"], 30)[rater])
    category = np.searchsorted([truth[f"theta[{k}]"] for k in range(1, 5)], liking)
    rating = np.array(["bad", "poor", "fair", "good", "great"])[category]
    return {"rater": rater + 1, "version": np.where(new, "new", "old"), "rating": rating}


def simulate_scale(rng: Generator, truth):
    """Simulate a response whose mean and sd depend on dose, with the parameters in `truth`."""
    dose, _ = cross_indices(5, 40)
    sd = np.exp(truth["Intercept_sigma"] + truth["dose_sigma"] * dose)
    return {"dose": dose, "response": rng.normal(truth["Intercept"] + truth["dose"] * dose, sd).round(1)}


def simulate_growth(rng: Generator, truth):
    """Simulate logistic growth of 12 plants, with the parameters in `truth`."""
    plant, week = cross_indices(12, 10)
    day, top = 7 * (week + 1), rng.lognormal(truth["mu_top"], truth["sigma_top"], 12)
    expected = top[plant] * compute_logistic(truth["rate"] * (day - truth["midpoint"]))
    return {"plant": plant + 1, "day": day, "height": rng.normal(expected, truth["sigma"]).round(1)}


def simulate_measurement_error(rng: Generator, truth):
    """Simulate a regression on a noisy predictor, with the parameters in `truth`."""
    x, se = rng.normal(truth["mu_x"], truth["sigma_x"], 150), rng.uniform(0.3, 0.9, 150).round(2)
    y = rng.normal(truth["alpha"] + truth["beta"] * x, truth["sigma"])
    return {"x_obs": rng.normal(x, se).round(2), "x_se": se, "y": y.round(2)}


def simulate_item_response(rng: Generator, truth):
    """Simulate 120 people's answers to 15 items, with the parameters in `truth`."""
    person, item = cross_indices(120, 15)
    ability = rng.normal(0, 1, 120)
    a, b = rng.lognormal(0, truth["sigma_a"], 15), rng.normal(truth["mu_b"], truth["sigma_b"], 15)
    correct = rng.binomial(1, compute_logistic(a[item] * (ability[person] - b[item])))
    return {"person": person + 1, "item": item + 1, "correct": correct}


def simulate_time_series(rng: Generator, truth):
    """Simulate the mood of 20 people on 30 days with AR(1) residuals, with the parameters in `truth`."""
    person, day = cross_indices(20, 30)
    sleep, residuals = rng.normal(7, 1, len(day)).round(1), rng.normal(0, truth["sigma"], (20, 30))
    for index in range(1, 30):
        residuals[:, index] += truth["phi"] * residuals[:, index - 1]
    person_means = rng.normal(truth["Intercept"], truth["sigma_person"], 20)
    mood = person_means[person] + truth["b_sleep"] * (sleep - 7) + residuals[person, day]
    return {"person": person + 1, "day": day + 1, "sleep": sleep, "mood": mood.round(1)}


def build_phylogeny_matrix():
    """Return the correlations of 32 species on a balanced binary tree with branches of equal length."""
    species = np.arange(32)
    shared_fraction = sum(species[:, None] >> k == species >> k for k in range(5)) / 5
    labels = [f"s{number + 1:02}" for number in species]
    return pd.DataFrame(shared_fraction, labels, labels)


def simulate_phylogeny(rng: Generator, truth):
    """Simulate 4 individuals of each of the first 30 species, with the parameters in `truth`."""
    matrix = build_phylogeny_matrix()
    effects = truth["sigma_u"] * np.linalg.cholesky(matrix) @ rng.normal(size=len(matrix))
    species, mass = np.arange(30).repeat(4), rng.normal(size=120).round(2)
    trait = rng.normal(truth["Intercept"] + truth["mass"] * mass + effects[species], truth["sigma"])
    return {"species": matrix.index[species], "mass": mass, "trait": trait.round(2)}


def simulate_smooth(rng: Generator, truth):
    """Simulate a year of daily values with a seasonal curve, with the parameters in `truth`."""
    day, traffic = np.arange(1, 366), rng.integers(1, 5, 365)
    angle = 2 * np.pi * day / 365
    shares = np.array([0, truth["steps[1]"], 1 - truth["steps[3]"], 1])
    season = -12 * np.cos(angle) + 5 * np.sin(2 * angle)
    mu = truth["Intercept"] + season + 3 * truth["b_traffic"] * shares[traffic - 1]
    return {"day": day, "traffic": traffic, "ozone": rng.normal(mu, truth["sigma"]).round(1)}


def simulate_imputation(rng: Generator, truth):
    """Simulate a predictor that is missing more often at low outcomes, with the parameters in `truth`."""
    age = rng.integers(40, 81, 150)
    protein = rng.normal(1.2 - 0.005 * (age - 60), truth["sigma_protein"])
    mean = truth["Intercept"] + truth["b_protein"] * protein + truth["b_age"] * (age - 60)
    strength = rng.normal(mean, truth["sigma"])
    is_missing = rng.random(150) < compute_logistic((26 - strength) / 4)
    return {
        "age": age,
        "protein": np.where(is_missing, np.nan, protein.round(2)),
        "strength": strength.round(1),
    }


def simulate_weights(rng: Generator, truth):
    """Simulate a frequency table of 80 people at each dose, with the parameters in `truth`."""
    dose = np.arange(6)
    counts = rng.binomial(80, compute_logistic(truth["Intercept"] + truth["dose"] * dose))
    return {"dose": np.tile(dose, 2), "recovered": np.repeat([1, 0], 6), "count": np.r_[counts, 80 - counts]}


def simulate_responses(rng: Generator, truth):
    """Simulate two scores with correlated residuals, with the parameters in `truth`."""
    hours, correlation = rng.integers(0, 9, 150), truth["R[reading,maths]"]
    first, second = rng.normal(size=(2, 150))
    residuals = truth["sigma_maths"] * (correlation * first + np.sqrt(1 - correlation**2) * second)
    reading, maths = (
        50 + truth["hours_reading"] * hours + 8 * first,
        45 + truth["hours_maths"] * hours + residuals,
    )
    return {"hours": hours, "reading": reading.round(1), "maths": maths.round(1)}


def write_data_sets(output_directory: Path):
    """Write every simulated data set to `output_directory` as CSV."""
    # Each file has its own generator, so adding a file does not change the others.
    simulators = [
        simulate_heights,
        simulate_regression,
        simulate_logistic,
        simulate_counts,
        simulate_ordinal,
        simulate_scale,
        simulate_growth,
        simulate_measurement_error,
        simulate_item_response,
        simulate_time_series,
        simulate_phylogeny,
        simulate_smooth,
        simulate_imputation,
        simulate_weights,
        simulate_responses,
    ]
    for seed, simulate in enumerate(simulators, 2023):
        name = simulate.__name__.removeprefix("simulate_")
        columns = simulate(np.random.default_rng(seed), TRUTH[name])
        pd.DataFrame(columns).to_csv(output_directory / f"{name}.csv", index=False, lineterminator="\n")
    build_phylogeny_matrix().to_csv(output_directory / "phylogeny_matrix.csv", lineterminator="\n")


if __name__ == "__main__":
    write_data_sets(Path(__file__).parent)
