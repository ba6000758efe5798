# Fits each call in the file args[1] with two iterations, and writes its `prior_summary` to the file args[2].
suppressMessages(library(rstanarm))
args <- commandArgs(trailingOnly = TRUE)
output <- file(args[2], "w")
for (line in readLines(args[1])) {
  case <- jsonlite::fromJSON(line)
  d <- data.frame(case$columns)
  call <- str2lang(case$call)
  call[c("chains", "iter", "refresh", "seed", "prior_PD")] <- list(1, 2, 0, 1, TRUE)
  priors <- prior_summary(suppressWarnings(eval(call)))
  fields <- c("dist", "location", "scale", "adjusted_scale", "df", "rate")
  result <- lapply(priors[intersect(c("prior", "prior_intercept", "prior_aux"), names(priors))], function(prior) {
    Filter(length, prior[intersect(fields, names(prior))])
  })
  writeLines(jsonlite::toJSON(result, digits = NA, na = "null"), output)
}
close(output)
