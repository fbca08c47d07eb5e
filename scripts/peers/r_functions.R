# The functions that SimDesign and simstudy both run, in the benchmark of R functions.
trivial_generate <- function(condition, fixed_objects) rnorm(10, condition$mu)
trivial_analyse <- function(condition, dat, fixed_objects) c(estimate = mean(dat), se = sd(dat) / sqrt(10))

lavaan_generate <- function(condition, fixed_objects) {
  f <- rnorm(200, condition$mu)
  setNames(as.data.frame(0.7 * f + matrix(rnorm(200 * 6, sd = sqrt(0.51)), 200)), paste0("x", 1:6))
}
lavaan_analyse <- function(condition, dat, fixed_objects) {
  fit <- lavaan::cfa("f =~ x1 + l*x2 + x3 + x4 + x5 + x6", dat)
  c(estimate = lavaan::coef(fit)[["l"]], se = sqrt(lavaan::vcov(fit)["l", "l"]))
}
