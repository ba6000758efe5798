# Writes reference.json: simulated data, and the design matrices and default priors of brms for it.
# Run it from this directory: Rscript reference.R
suppressMessages({library(brms); library(splines)})
set.seed(1)
n <- 36
d <- data.frame(x = round(rexp(n), 2), z = round(runif(n, -1, 3), 2), w = round(rnorm(n), 2),
                g = rep(c("a", "b", "c"), length = n), o = sample(c(2, 3, 4, 6), n, TRUE))
d$o <- as.integer(d$o)
d$y <- round(10 * sin(2 * d$x) + rnorm(n), 2)
terms <- c(
  "s(x)", "s(x, k = 5)", 's(x, bs = "cr", k = 6)', 's(z, bs = "cc", k = 6)', "s(x, z, k = 9)",
  "s(x, by = g, k = 5)", "s(x, by = w, k = 5)", 's(x, by = w, k = 5, bs = "cr")', 's(g, bs = "re")',
  's(w, g, bs = "re")', 's(x, g, bs = "fs", k = 5)', "t2(x, z, k = c(4, 3))",
  't2(x, z, k = 4, bs = c("tp", "cc"))',
  "gp(x)", "gp(x, k = 5, c = 1.5)", "gp(x, k = 4, by = g)", "gp(x, k = 4, by = w)", "gp(x, z, k = 2)",
  "gp(x, z, k = 2, iso = FALSE)", "gp(z, k = 4, scale = FALSE)", "gp(o, k = 3, gr = FALSE)", "mo(o) * w",
  "poly(x, 3)", "poly(x, 2, raw = TRUE)", "ns(x, df = 3)", "ns(x, knots = c(0.5, 1), intercept = TRUE)",
  "bs(x, df = 5)", "bs(z, degree = 2, knots = 1, Boundary.knots = c(-0.5, 2))",
  "ns(z, 2, Boundary.knots = c(0, 2))")
describe <- function(term) {
  formula <- as.formula(paste("y ~", term))
  data <- suppressWarnings(unclass(standata(formula, d)))
  priors <- suppressWarnings(as.data.frame(default_prior(formula, d)))
  list(data = data[grepl("^(X$|Xs|Zs|Xgp_[0-9]|Jgp|Igp|slambda|Xmo|Csp)", names(data))],
       priors = priors[priors$class != "Intercept", c("prior", "class", "coef")])
}
jsonlite::write_json(list(data = d, terms = sapply(terms, describe, simplify = FALSE)), "reference.json",
                     digits = I(8), dataframe = "columns", force = TRUE)
