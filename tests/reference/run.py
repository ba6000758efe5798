"""Fit the reference cases and compare them with the published figures. README.md gives the tolerances."""

import argparse
import json
import sys
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase

import mixlang
from tests.reference.datasets import CASE_DIRECTORY, get_data_path

DRAWS_PER_CHAIN = 2000
POSTERIOR_TOLERANCE = 0.2  # in reference sds, for the mean and for the sd
RHAT_LIMIT = 1.02
DIVERGENCE_RATE_LIMIT = 0.005
LOG_LIKELIHOOD_TOLERANCE = 0.01
ML_RELATIVE_TOLERANCES = {"estimate": 0.005, "se": 0.01, "df": 0.02}
ML_ABSOLUTE_TOLERANCE = 0.002
COLUMNS = {"mean": "Estimate", "sd": "Est.Error", "estimate": "Estimate", "se": "Est.Error", "df": "df"}


@dataclass(frozen=True)
class Comparison:
    quantity: str
    actual: float
    expected: float
    tolerance: float

    @property
    def passed(self):
        return abs(self.actual - self.expected) <= self.tolerance  # false for NaN

    def __str__(self):
        return f"{self.quantity} is {self.actual:.6g}, expected {self.expected:.6g} +/- {self.tolerance:.3g}"


def load_cases(*patterns):
    """Load the cases whose file stem matches one of the globs `patterns`, by name."""
    cases = {}
    for path in sorted(CASE_DIRECTORY.glob("*.json")):
        if any(fnmatchcase(path.stem, pattern) for pattern in patterns):
            content = json.loads(path.read_text(encoding="utf-8"))
            if isinstance(content, list):
                cases |= {f"{path.stem}/{case['name']}": case for case in content}
            else:
                cases[path.stem] = content
    return cases


def normalize_label(label):
    """Sort the parts of `label`: the sources write `A1_sigma` or `sigma_A1`, and a pair in either order."""
    if isinstance(label, list | tuple):
        return sorted(map(normalize_label, label))
    return sorted(str(label).replace(":", "_").split("_"))


def select_row(fit, address):
    """Return the summary row of `fit` at `address`, the `at` list of an expected figure."""
    match address:
        case ["hypothesis", expression]:
            return fit.hypothesis([f"{expression} > 0"]).iloc[0]
        case ["fitted", row_index]:
            return fit.fitted().iloc[row_index]
        case ["bayes_R2"]:
            return fit.bayes_R2().iloc[0]
        case ["fixef" | "parameters" as method, label]:
            table = getattr(fit, method)()
        case ["ranef" | "coef" as method, group, term, label]:
            table = getattr(fit, method)()[group][term]
        case ["sd", group, label]:
            table = fit.VarCorr()[group].sd
        case ["cor", group, *label]:
            table = fit.VarCorr()[group].cor
        case _:
            raise ValueError(f"address={address!r} has an unknown form")
    labels = list(map(normalize_label, table.index))
    if normalize_label(label) not in labels:
        raise LookupError(f"address={address!r} matches none of {list(table.index)}")
    return table.iloc[labels.index(normalize_label(label))]


def compare_posterior(fit, case):
    """Yield a `Comparison` of `fit` with each posterior moment and information criterion of `case`."""
    for figure in case["expect"]:
        row = select_row(fit, figure["at"])
        tolerance = POSTERIOR_TOLERANCE * figure["sd"] + figure.get("rounding", 0)
        for field in ("mean", "sd"):
            yield Comparison(f"{field} of {figure['at']}", row[COLUMNS[field]], figure[field], tolerance)
    for criterion in sorted(case.keys() & {"loo", "waic"}):
        result, figures = getattr(fit, criterion)(), dict(case[criterion])
        tolerance = figures.pop("within")
        for field, expected in figures.items():
            yield Comparison(f"{criterion}.{field}", getattr(result, field), expected, tolerance)


def compare_diagnostics(fit):
    """Yield a `Comparison` for the divergence rate of `fit` and for its R-hat, which ArviZ computes."""
    import arviz

    rhats = [values.max().item() for values in arviz.rhat(fit.idata).data_vars.values() if values.count()]
    yield Comparison("maximum R-hat", max(rhats), 1, RHAT_LIMIT - 1)
    divergence_rate = fit.idata["sample_stats"]["diverging"].mean().item()
    yield Comparison("divergence rate", divergence_rate, 0, DIVERGENCE_RATE_LIMIT)


def compare_point_estimates(fit, case):
    """Yield a `Comparison` of the maximum likelihood `fit` with each figure of `case`."""
    yield Comparison("log-likelihood", fit.log_likelihood, case["log_likelihood"], LOG_LIKELIHOOD_TOLERANCE)
    for figure in case["expect"]:
        row = select_row(fit, figure["at"])
        for field in sorted(figure.keys() - {"at"}):
            tolerance = ML_RELATIVE_TOLERANCES[field] * abs(figure[field]) + ML_ABSOLUTE_TOLERANCE
            yield Comparison(f"{field} of {figure['at']}", row[COLUMNS[field]], figure[field], tolerance)


def load_model(name, case):
    """Build the model of `case` from its formula, or else from the model file called `name`."""
    if "formula" not in case:
        return mixlang.Model.from_file(CASE_DIRECTORY / f"{name}.mix")
    options = {key: case[key] for key in ("family", "coding")}
    priors = [mixlang.prior(**arguments) for arguments in case["priors"]]
    return mixlang.formula(case["formula"], get_data_path(case["data"]), priors=priors, **options)


def check_error_message(case):
    """Return the failures of `case`, an invalid model whose error must contain given words."""
    try:
        mixlang.Model(case["model"]).check(case["data"])
    except mixlang.MixlangError as error:
        return [f"the error omits {word!r}" for word in case["must_mention"] if word not in str(error)]
    return ["check raised no MixlangError"]


def run_case(name, case, **sampler_options):
    """Return a message for each failure of `case`, called `name`. `sampler_options` go to `Model.fit`."""
    if "must_mention" in case:
        return check_error_message(case)
    model, data_path = load_model(name, case), get_data_path(case["data"])
    if "method" in case:
        fit = model.fit_ml(data_path, reml=case["method"] == "reml")
        comparisons = [*compare_point_estimates(fit, case)]
    else:
        fit = model.fit(data_path, draws=DRAWS_PER_CHAIN, progress=False, **sampler_options)
        comparisons = [*compare_posterior(fit, case), *compare_diagnostics(fit)]
    comparisons.append(Comparison("row count", fit.nobs, case["nobs"], 0))
    return [str(comparison) for comparison in comparisons if not comparison.passed]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.reference.run", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help="a glob, as in 'ml_*'")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", default=argparse.SUPPRESS, metavar="NAME")
    options = vars(parser.parse_args())
    patterns = options.pop("patterns")
    if unmatched := [pattern for pattern in patterns if not load_cases(pattern)]:
        parser.error(f"no case matches the patterns {unmatched}")
    cases, failed_names = load_cases(*patterns), []
    for name, case in cases.items():
        start_time = time.perf_counter()
        try:
            failures = run_case(name, case, **options)
        except Exception as error:  # one exception must not hide the results of the other cases
            failures = [f"raised {type(error).__name__}: {error}"]
        status = f"{'FAIL' if failures else 'pass'} {name} ({time.perf_counter() - start_time:.1f} s)"
        print("\n    ".join([status, *failures]), flush=True)
        if failures:
            failed_names.append(name)
    print(f"{len(cases) - len(failed_names)} of {len(cases)} cases passed")
    sys.exit(f"Failed: {' '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
