# Writes brms's pointwise log-likelihood for each case in the file args[1] to the file args[2].
suppressMessages(library(brms))
args <- commandArgs(trailingOnly = TRUE)
output <- file(args[2], "w")
for (line in readLines(args[1])) {
  case <- jsonlite::fromJSON(line)
  family <- brmsfamily(case$family)
  data <- standata(as.formula(case$formula), data.frame(case$columns), family)
  make_draw <- function(value) matrix(value, 2, data$N)  # one draw would lose its dimension
  prep <- list(ndraws = 2, nobs = data$N, family = family, data = data, dpars = lapply(case$dpars, make_draw))
  if (length(case$thresholds)) prep$thres <- list(thres = rbind(case$thresholds, case$thresholds), nthres = data$nthres)
  if (!is.null(data$ncat)) prep$refcat <- 1
  if (case$family == "cox") {
    weights <- cbind(case$sbhaz, case$sbhaz)
    prep$bhaz <- list(bhaz = t(data$Zbhaz %*% weights), cbhaz = t(data$Zcbhaz %*% weights))
  }
  class(prep) <- "brmsprep"
  compute_log_lik <- get(paste0("log_lik_", case$family), asNamespace("brms"))
  values <- tryCatch(sapply(seq_len(data$N), compute_log_lik, prep)[1, ], error = conditionMessage)
  writeLines(jsonlite::toJSON(values, digits = I(17)), output)
}
close(output)
