# Writes the design matrices of each case in the file args[1] to the file args[2], one JSON value a line.
suppressMessages(library(brms))
args <- commandArgs(trailingOnly = TRUE)

# mixlang gives a logical treatment coding, whatever the coding of the factors.
contr.case <- function(n, contrasts = TRUE, ...) {
  if (!contrasts || coding == "treatment" || identical(n, c("FALSE", "TRUE"))) {
    return(contr.treatment(n, contrasts = contrasts))
  }
  count <- length(n)
  # Only these column names (.L, .Q, ...) are those that a user of R sees.
  if (coding == "poly") return(contr.poly(count))
  unname(switch(coding,
    sum = contr.sum(count), half = contr.sum(count) / 2, helmert = contr.helmert(count),
    successive = MASS::contr.sdif(count)
  ))
}
options(contrasts = c("contr.case", "contr.case"), warn = -1)

build_column <- function(column) {
  values <- unlist(lapply(column$values, function(value) if (is.null(value)) NA else value))
  if (is.null(column$levels)) return(values)
  values <- factor(values, unlist(column$levels), ordered = column$ordered)
  stored <- column$contrasts
  if (!is.null(stored$function_name)) contrasts(values) <- stored$function_name
  if (!is.null(stored$matrix)) {
    weights <- do.call(rbind, lapply(stored$matrix, unlist))
    colnames(weights) <- unlist(stored$column_names)
    contrasts(values, ncol(weights)) <- weights
  }
  values
}

list_columns <- function(x) lapply(seq_len(ncol(x)), function(k) unname(x[, k]))

compute_model_matrix <- function(terms, data) {
  frame <- model.frame(as.formula(paste("y ~", terms)), data, drop.unused.levels = TRUE)
  x <- model.matrix(attr(frame, "terms"), frame)
  list(columns = list_columns(x), labels = I(as.character(colnames(x))))
}

compute_standata <- function(case, data) {
  formula <- do.call(bf, lapply(case$formulas, as.formula))
  stan <- standata(formula, data)
  group_terms <- brmsterms(formula + gaussian())$dpars[[case$dpar]]$re
  suffix <- if (case$dpar == "mu") "" else "_sigma"
  # brms numbers the terms in the order of their groups' names.
  blocks <- lapply(seq_along(grep("^M_[0-9]+$", names(stan))), function(id) {
    list(
      columns = lapply(seq_len(stan[[paste0("M_", id)]]), function(k) {
        as.vector(stan[[paste0("Z_", id, suffix, "_", k)]])
      }),
      codes = as.vector(stan[[paste0("J_", id)]]),
      correlated = group_terms$cor[order(group_terms$group)][id]
    )
  })
  x <- stan[[paste0("X", suffix)]]
  if (is.null(x)) x <- matrix(0, stan$N, 0)
  list(
    columns = list_columns(x), labels = I(as.character(colnames(x))), blocks = blocks,
    offset = as.vector(stan[[paste0("offsets", suffix)]])
  )
}

catch_error <- function(value) tryCatch(value, error = function(error) list(error = conditionMessage(error)))

output <- file(args[2], "w")
for (line in readLines(args[1])) {
  case <- jsonlite::parse_json(line)
  coding <- case$coding
  data <- data.frame(lapply(case$columns, build_column), check.names = FALSE)
  result <- list(
    brms = catch_error(compute_standata(case, data)),
    parts = lapply(case$parts, function(terms) catch_error(compute_model_matrix(terms, data)))
  )
  writeLines(jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA, null = "null"), output)
}
close(output)
