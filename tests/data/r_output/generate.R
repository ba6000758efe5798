# Writes the files in this directory from simulated data: Rscript generate.R
set.seed(1)
d <- data.frame(
  city = rep(c("New York", "Oslo", "San Jose"), 2), x = round(rnorm(6), 2),
  note = c("a", NA, 'a 5" disk', "b", "b", "c"), flag = c(TRUE, FALSE, NA, TRUE, TRUE, FALSE),
  time = as.POSIXct("2024-01-05 10:00:00", tz = "UTC") + 3600 * 1:6, y = c(10:14, NA)
)
write.csv(d, "expected.csv", row.names = FALSE)
write.table(d, "write_table.txt")
write.table(d, "write_table_no_row_names.txt", row.names = FALSE)
write.table(d, "write_table_decimal_comma.txt", dec = ",")
capture.output(print(d), file = "print.txt")
capture.output(print(d, row.names = FALSE), file = "print_no_row_names.txt")
capture.output(print(d, width = 30), file = "print_wrapped.txt")
capture.output(print(`rownames<-`(d, paste("Car", LETTERS[1:6]))), file = "print_row_names.txt")
capture.output(print(d, max = 18), file = "truncated.txt")

e <- data.frame(x = c(1, 2, 3), sum = factor(c("b", "a", "b")), named = factor(1:3), by_name = factor(1:3))
contrasts(e$sum) <- c(-0.5, 0.5)
contrasts(e$named) <- cbind(first = c(-1, 1, 0), second = c(-1, -1, 2))
contrasts(e$by_name) <- "contr.helmert"
e$z <- scale(e$x)
e$m <- cbind(lower = 1:3, upper = 4:6)
e$explicit_na <- addNA(factor(c("u", NA, "v")))
e$implicit_na <- factor(c("u", NA, "v"))
e$list <- list(1, 1:2, "a")
e$named_vector <- array(c(a = 7, b = 8, c = 9), 3, list(c("a", "b", "c")))
e$midnight <- as.POSIXct(c("2024-01-05", "2024-01-06", NA), tz = "Europe/Paris")
e$day <- as.Date(c("2024-01-05", "2024-01-06", NA))
saveRDS(e, "columns.rds")

square <- compiler::cmpfun(function(x) vapply(x, function(y, ...) if (y > 0) y^2 else 0, 1))
model <- lm(y ~ x, d)
scope <- new.env()
counts <- table(d$city)
bytes <- as.raw(1:3)
instance <- setClass("Point", representation(x = "numeric"))(x = 1)
base_function <- function() 1
environment(base_function) <- .BaseNamespaceEnv
package <- as.environment("package:stats")
for (index in 1:1100) assign(paste0("a", index), 1)
suppressWarnings(save(list = setdiff(ls(), "e"), file = "workspace.RData"))
