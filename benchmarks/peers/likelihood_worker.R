# Time lme4 on one job of `benchmarks.likelihood`, and print a JSON line for each repetition.
suppressMessages(library(lme4))
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
read_clock <- function() if (job$cpu_time) sum(proc.time()[1:2]) else as.numeric(Sys.time())
fit_model <- function(data, outcome, predictors, family, reml) {
  left <- if (family == "binomial") sprintf("cbind(%s, trials - %s)", outcome, outcome) else outcome
  formula <- as.formula(paste(left, "~", predictors))
  if (family == "gaussian") return(lmer(formula, data, REML = reml))
  glmer(formula, data, family = if (family == "poisson") poisson else binomial)
}

set.seed(0)
warmup <- data.frame(x = rnorm(200), g = gl(10, 20), normal = rep(rnorm(10), each = 20) + rnorm(200))
warmup$binary <- as.numeric(warmup$normal > 0)
invisible(fit_model(warmup, "normal", "x + (1|g)", "gaussian", TRUE))
if (job$family != "gaussian") invisible(fit_model(warmup, "binary", "x + (1|g)", "bernoulli", FALSE))

data <- read.csv(job$path, stringsAsFactors = TRUE)
total_seconds <- 0
for (repetition in 1:9) {
  start <- read_clock()
  fit <- fit_model(data, job$outcome, job$predictors, job$family, job$reml)
  seconds <- read_clock() - start
  cat(sprintf('{"seconds": %.6f, "log_likelihood": %.6f}\n', seconds, logLik(fit)))
  flush(stdout())
  total_seconds <- total_seconds + seconds
  if (total_seconds > 1) break
}
