# CPU seconds for one resample through lavaan's quickest route: no standard errors and no test.
suppressMessages(library(lavaan)); set.seed(1)
each <- function(fit, count) {
  invisible(bootstrapLavaan(fit, R = 5))
  system.time(suppressWarnings(bootstrapLavaan(fit, R = count)))[["user.self"]] / count
}
x <- rnorm(100); m <- 0.39 * x + rnorm(100); d <- data.frame(x, m, y = 0.39 * m + rnorm(100))
cat("mediation=", each(sem("m ~ a*x; y ~ b*m + x", d, se = "none", test = "none"), 300), "\n")
model <- "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
cat("cfa=", each(cfa(model, HolzingerSwineford1939, se = "none", test = "none"), 200), "\n")
