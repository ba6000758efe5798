"""The Wiener family against Stan's `wiener_lpdf`, with brms's convention for the lower boundary."""

import pandas as pd
from numpy.testing import assert_allclose

from mixlang import formula
from tests.distributions.test_brms_families import compute_model_log_likelihood

# Simulated arguments, and the log density from the Stan math library in stanli 0.24.0.
STAN_ROWS = [
    (0.571, 1, 1.2, 2.06, 0.39, 0.58, 0.3401984523557793),
    (0.527, 1, 2.62, 1.1, 0.12, 0.51, -0.6901389577089233),
    (5.951, 1, -3.47, 0.51, 0.38, 0.47, -137.68787133874753),
    (0.948, 1, -2.78, 0.44, 0.18, 0.8, -20.533123070128077),
    (0.125, 0, 3.31, 2.51, 0.12, 0.74, -343.5211450730224),
    (1.512, 1, 3.41, 2.77, 0.29, 0.46, -3.744989674042804),
    (0.664, 0, -1.07, 1.98, 0.37, 0.28, 0.22964357503082922),
    (0.507, 0, 0.86, 2.3, 0.21, 0.12, -0.8606912604433088),
    (0.24, 0, -3.53, 1.81, 0.2, 0.38, -0.19952647688634406),
    (0.222, 1, 0.64, 2.83, 0.18, 0.72, -3.3729379396475934),
    (0.743, 0, -2.99, 2.52, 0.19, 0.16, -2.3520242443911115),
    (1.571, 0, -0.11, 0.41, 0.12, 0.73, -39.931525242395224),
]


def test_log_likelihood_equals_that_of_stan():
    frame = pd.DataFrame(STAN_ROWS, columns=["y", "choice", "v", "a", "t0", "w", "expected"])
    formulas = [
        "y | dec(choice) ~ offset(v)",
        "bs ~ offset(log(a))",
        "ndt ~ offset(log(t0))",
        "bias ~ offset(logit(w))",
    ]
    model = formula(formulas, frame, family="wiener").build_checked_model()
    intercepts = {f"Intercept{suffix}": 0.0 for suffix in ("", "_bs", "_ndt", "_bias")}

    assert_allclose(compute_model_log_likelihood(model, intercepts), frame.expected, rtol=0, atol=1e-8)
