import mixlang
from benchmarks.cases import CASES
from benchmarks.peers import RunResult, get_minimum_ess
from benchmarks.term_cases import TERM_CASES
from tests.reference.datasets import CASE_DIRECTORY


def build_model(name, path):
    if name in TERM_CASES:
        return TERM_CASES[name].build_model(path)
    case = CASES[name]
    if case.equations:
        return mixlang.Model.from_file(CASE_DIRECTORY / f"{name}.mix")
    glmm = case.glmm
    priors = {"Intercept": glmm.intercept, "b": glmm.b}
    if glmm.groups:
        priors["sd"] = glmm.sd
    if any(glmm.groups.values()):
        priors["cor"] = "lkj(2)"
    if glmm.family in ("gaussian", "student"):
        priors["sigma"] = glmm.sigma
    formula_priors = [mixlang.prior(str(prior), cls) for cls, prior in priors.items()]
    return mixlang.formula(glmm.formula, path, family=glmm.family, priors=formula_priors)


def prepare_sampler(name, path, parameterization):
    model = build_model(name, path)

    def sample(seed, adaptation):
        fit = model.fit(path, seed=seed, progress=False)
        fit.fixef()
        diagnostics = fit.diagnostics()
        minimum_ess = get_minimum_ess(diagnostics.parameters)
        return RunResult(fit.timings["sample"], diagnostics.divergences, dict, minimum_ess)

    return sample
