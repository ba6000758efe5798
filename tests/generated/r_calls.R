# For each script in the file args[1], writes brms's data and priors to the file args[2], one JSON value a line.
suppressMessages(library(brms))
args <- commandArgs(trailingOnly = TRUE)

build_column <- function(column) {
  values <- unlist(lapply(column$values, function(value) if (is.null(value)) NA else value))
  if (is.null(column$levels)) values else factor(values, unlist(column$levels), ordered = column$ordered)
}
list_columns <- function(x) lapply(seq_len(ncol(x)), function(k) unname(x[, k]))

# Stands in for `brm`: checks the call by generating its Stan code, and returns the design and the priors.
brm <- function(formula, data, family = gaussian(), prior = NULL, drop_unused_levels = TRUE, ...) {
  call_brms <- function(f) {
    f(formula, data = data, family = family, prior = prior, drop_unused_levels = drop_unused_levels)
  }
  code <- call_brms(stancode)
  stan <- call_brms(standata)
  priors <- as.data.frame(validate_prior(prior, formula, data, family, drop_unused_levels = drop_unused_levels))
  matrices <- stan[grep("^X(_sigma)?$", names(stan))]
  list(
    row_count = stan$N, response = as.vector(stan$Y),
    X = lapply(matrices, function(x) list(columns = list_columns(x), labels = I(as.character(colnames(x))))),
    group_data = lapply(stan[grep("^[ZJ]_[0-9]", names(stan))], as.vector),
    priors = priors[c("prior", "class", "coef", "group", "dpar", "lb", "ub")], settings = list(...)
  )
}

run_script <- function(script, columns) {
  options(contrasts = c("contr.treatment", "contr.poly"), warn = -1)
  d <- data.frame(lapply(columns, build_column), check.names = FALSE)
  tryCatch(eval(parse(text = script)), error = function(error) list(error = conditionMessage(error)))
}

output <- file(args[2], "w")
for (line in readLines(args[1])) {
  case <- jsonlite::parse_json(line)
  results <- lapply(case$scripts, run_script, case$columns)
  writeLines(jsonlite::toJSON(results, auto_unbox = TRUE, digits = NA, null = "null"), output)
}
close(output)
