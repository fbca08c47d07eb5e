# Synthetic estimates of three methods, and their performance measures. Run it in this folder.
#
# It covers the 15 statistics that rsimsum reports, under rsimsum's names, but does not use rsimsum.
# `source` says what computed each value: SimDesign, or base R. Every Monte Carlo SE is computed in
# base R, by the formulas of Morris, White and Crowther (2019).
library(SimDesign)

set.seed(1)
n <- 200
true <- 0.5
common <- rnorm(n)
draw <- function(method, bias, sd, se) data.frame(
  dataset = seq_len(n), method = method,
  b = round(true + bias + sd * (0.8 * common + 0.6 * rnorm(n)), 6),
  se = round(se * sqrt(rchisq(n, 20) / 20), 6)
)
estimates <- rbind(draw("a", 0, 0.2, 0.2), draw("b", 0.08, 0.15, 0.12), draw("c", -0.05, 0.3, 0.35))
write.csv(estimates, "estimates.csv", row.names = FALSE, quote = FALSE)

reference <- estimates$b[estimates$method == "a"]
measures <- function(one) {
  b <- one$b
  se <- one$se
  limits <- b + outer(se, qnorm(c(0.025, 0.975)))
  row <- function(stat, source, value, mcse = NA) {
    data.frame(stat, method = one$method[1], source, value = unname(value), mcse)
  }
  rate <- function(stat, p) row(stat, "SimDesign", p, unname(sqrt(p * (1 - p) / n)))
  model_se <- sqrt(mean(se^2))
  # Squared relative errors of the two SEs; they add up to that of their ratio.
  of_model <- var(se^2) / (4 * n * model_se^4)
  of_empirical <- 1 / (2 * (n - 1))
  precision <- var(reference) / var(b)
  rbind(
    row("nsim", "base", n),
    row("thetamean", "base", mean(b)),
    row("thetamedian", "base", median(b)),
    row("se2mean", "base", mean(se^2)),
    row("se2median", "base", median(se^2)),
    row("bias", "SimDesign", bias(b, true), sd(b) / sqrt(n)),
    row("rbias", "SimDesign", bias(b, true, type = "relative"), sd(b / true) / sqrt(n)),
    row("empse", "SimDesign", colSDs(cbind(b)), sd(b) * sqrt(of_empirical)),
    row("mse", "SimDesign", RMSE(b, true, MSE = TRUE), sd((b - true)^2) / sqrt(n)),
    row("relprec", "base", 100 * (precision - 1),
        200 * precision * sqrt(max(0, 1 - cor(reference, b)^2) / (n - 1))),
    row("modelse", "base", model_se, model_se * sqrt(of_model)),
    row("relerror", "base", 100 * (model_se / sd(b) - 1),
        100 * model_se / sd(b) * sqrt(of_model + of_empirical)),
    rate("cover", ECR(limits, true)),
    rate("becover", ECR(limits, mean(b))),
    rate("power", EDR(2 * pnorm(-abs(b / se))))
  )
}
expected <- do.call(rbind, lapply(split(estimates, estimates$method), measures))
write.csv(expected, "expected.csv", row.names = FALSE, quote = FALSE)
writeLines(c(R.version.string, paste("SimDesign", packageVersion("SimDesign"))), "versions.txt")
