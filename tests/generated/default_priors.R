# Writes brms's default priors for each case in the file args[1] to the file args[2], one JSON value a line.
suppressMessages(library(brms))
args <- commandArgs(trailingOnly = TRUE)
output <- file(args[2], "w")
for (line in readLines(args[1])) {
  case <- jsonlite::fromJSON(line)
  formula <- do.call(bf, unname(lapply(case$formulas, as.formula)))
  family <- try(do.call(brmsfamily, c(list(case$family, case$link), case$auxiliary_links)), silent = TRUE)
  if (inherits(family, "try-error")) {
    writeLines("null", output)
    next
  }
  priors <- suppressWarnings(get_prior(formula, data.frame(case$columns), family))
  priors <- as.data.frame(priors)[priors$prior != "", c("prior", "class", "dpar")]
  writeLines(jsonlite::toJSON(unname(as.matrix(priors))), output)
}
close(output)
