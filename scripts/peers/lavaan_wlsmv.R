# CPU seconds for lavaan to draw and fit ten five-point items, n = 500, without optional work.
suppressMessages(library(lavaan))
set.seed(1)
model <- paste("f =~", paste0("x.", 1:10, collapse = "+"))
once <- function() {
  responses <- 0.7 * rnorm(500) + rnorm(5000, sd = sqrt(0.51))
  x <- matrix(findInterval(responses, c(-1.645, -0.643, 0.643, 1.645)), 500)
  cfa(model, data.frame(x = x), ordered = TRUE, std.lv = TRUE, baseline = FALSE,
      check.post = FALSE, check.gradient = FALSE, check.vcov = FALSE)
}
invisible(once())
cat(sprintf("seconds=%g\n", system.time(for (i in 1:30) once())[["user.self"]] / 30))
