# Writes data.csv and expected.json: sam(), regressions on lavPredict() and ivreg(), on synthetic data.
# Usage, from this folder: Rscript make.R
suppressMessages({ library(lavaan); library(jsonlite) })
set.seed(1)
n <- 600
G <- rep(c("a", "b", "c"), c(260, 200, 140))
z1 <- rnorm(n, 5, 2); z2 <- rbinom(n, 1, 0.4)
f <- rnorm(n) + 0.15 * (z1 - 5) - 0.5 * (G == "b")
h <- 0.6 * f + 0.3 * z2 + rnorm(n, 0, 0.8)
k <- 0.3 * f + 0.5 * h + rnorm(n, 0, 0.7) + 0.3 * (G == "c")
x <- sapply(1:12, function(j) j + c(1, 0.8, -0.9, 1.2)[(j - 1) %% 4 + 1] * cbind(f, h, k)[, (j + 3) %/% 4] + rnorm(n, 0, 0.8))
colnames(x) <- paste0("x", 1:12)
y <- 2 + 0.5 * f + 0.2 * z1 + rnorm(n, 0, 0.8); w <- 0.5 * y + 0.4 * h + rnorm(n)
twin <- sapply(1:3, function(j) f + rnorm(n, 0, 0.8)); colnames(twin) <- paste0("t", 1:3)
data <- data.frame(G, round(data.frame(x, y, w, z1, z2, twin), 3))
write.csv(data, "data.csv", row.names = FALSE, quote = FALSE)

f <- "f =~ x1 + x2 + x3 + x4"; h <- "h =~ x5 + x6 + x7 + x8"; k <- "k =~ x9 + x10 + x11 + x12"
lines <- function(...) paste(..., sep = "\n")
scalar <- c("loadings", "intercepts")
models <- list(
  two_factors = list(lines(f, h, "h ~ f")),
  mediation = list(lines(f, h, k, "h ~ a*f; k ~ b*h + c*f; ab := a*b; total := a*b + c")),
  correlated_factors = list(lines(f, h, k)),
  observed_criterion = list(lines(f, "y ~ f")),
  covariates = list(lines(f, h, "f ~ z1 + z2; h ~ f + z1 + z2; y ~ f + h + z1 + z2")),
  full_mediation = list(lines(f, h, k, "h ~ f; k ~ h")),
  observed_mediator = list(lines(f, h, "y ~ f + z1; w ~ y + h; f ~~ z1; h ~~ z1")),
  joined = list(lines(f, h, k, "k ~ f + h"), mm.list = list(both = c("f", "h"), k = "k")),
  two_indicators = list(lines("f =~ x1 + x2", h, "y ~ f + h"), mm.list = list(both = c("f", "h"))),
  cross_loading = list(lines(f, h, k, "h =~ x4; k ~ f + h")),
  residual_covariances = list(lines(f, h, k, "x1 ~~ x5; x10 ~~ x11; h ~ f; k ~ f + h")),
  equal_over_time = list("f =~ x1 + a*x2 + b*x3; h =~ x5 + a*x6 + b*x7; x2 ~~ x6; h ~ f"),
  known_reliability = list(lines("f =~ x1; x1 ~~ 0.6*x1", h, "h ~ f")),
  unit_variance = list(lines("f =~ NA*x1 + x2 + x3 + x4; f ~~ 1*f", h, "h ~ f")),
  second_order = list(lines(f, h, k, "g =~ f + h + k; w ~ g")),
  equal_slopes = list(lines(f, h, k, "k ~ b*f + b*h")),
  nearly_collinear = list(lines("f =~ x1 + x2 + x3; t =~ t1 + t2 + t3; t ~ f"), rows = 261:330),
  negative_variance = list("f =~ x1 + x2 + x3; h =~ x5 + x6 + x7; h ~ f", rows = 91:120),
  marker_intercepts = list(lines(f, h, "h ~ f; x1 + x5 ~ 0*1; f + h ~ 1")),
  configural = list(lines(f, h, "h ~ f"), group = "G"),
  metric = list(lines(f, h, "h ~ f"), group = "G", group.equal = "loadings"),
  scalar = list(lines(f, h, "h ~ f"), group = "G", group.equal = scalar),
  partial = list(lines(f, h, "h ~ f"), group = "G", group.equal = c(scalar, "residuals"), group.partial = c("x2~1", "h=~x7")),
  equal_regressions = list(lines(f, h, "h ~ f"), group = "G", group.equal = c(scalar, "regressions")),
  prediction = list(lines(f, "x1 ~ 0*1; f ~ NA*1; y ~ c(a1, a2, a3)*1 + c(b1, b2, b3)*f; d := a2 - a1"),
    group = "G", group.equal = scalar)
)
named <- function(table) with(table, {
  group <- if (exists("group", inherits = FALSE)) group else 1
  ifelse(op == ":=", lhs, paste0(lhs, op, rhs, ifelse(group > 1, paste0(".g", group), "")))
})
run <- function(spec) {
  rows <- if (is.null(spec$rows)) seq_len(n) else spec$rows
  options <- spec[setdiff(names(spec)[-1], "rows")]
  fitted <- function(...) do.call(sam, c(list(spec[[1]], ...), options))
  fit <- fitted(data = data[rows, ])
  table <- parTable(fit)
  table <- table[(table$free > 0 | table$op == ":=") & table$exo == 0, ]
  column <- function(values) as.list(setNames(values, named(table)))
  # The same model on rows whose moments are exactly those that its estimates imply. There every
  # form of the delta method gives the same standard errors.
  implied <- lavInspect(fit, "implied", drop.list.single.group = FALSE)
  counts <- lavInspect(fit, "nobs")
  exact <- do.call(rbind, lapply(seq_along(counts), function(g) {
    sigma <- unclass(implied[[g]]$cov); size <- counts[g]
    means <- if (is.null(implied[[g]]$mean)) 0 * diag(sigma) else unclass(implied[[g]]$mean)
    data.frame(G = letters[g], MASS::mvrnorm(size, means, sigma * size / (size - 1), empirical = TRUE))
  }))
  local <- parTable(fitted(data = exact, se = "local.nt", gamma.unbiased = FALSE))
  blocks <- fit@internal$sam.mm.table
  list(model = spec[[1]], rows = range(rows), options = options,
    estimate = column(table$est), se = column(table$se), chisq = I(blocks$Chisq[blocks$Df > 0]),
    exact = list(n = I(counts), variables = colnames(implied[[1]]$cov),
      covariances = unname(lapply(implied, function(g) unclass(g$cov))),
      means = unname(lapply(implied, function(g) if (is.null(g$mean)) 0 * diag(g$cov) else unclass(g$mean))),
      se = column(local$se[match(table$id, local$id)])))
}

# 2SLS with instruments that the model lacks, and a line for each group in the second.
iv <- function(formula) {
  fit <- AER::ivreg(formula, data = data)
  tests <- summary(fit, diagnostics = TRUE)$diagnostics
  list(estimate = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)) * fit$df.residual / n)),
    hc0 = unname(sqrt(diag(sandwich::sandwich(fit)))), sargan = tests["Sargan", 3], weak = tests[1, 3])
}
outside <- list(
  one_group = iv(w ~ y + z2 | z2 + z1 + t1 + t2),
  marker = iv(y ~ x1 | x2 + t1 + t2),
  groups = iv(w ~ 0 + G + G:y | 0 + G + G:(z1 + t1))
)

# Factor scores: a CFA for each block, lavPredict(), and lm() with a line for each group.
predicted <- function(blocks, method, group = NULL, ...) {
  scores <- lapply(blocks, function(block) {
    found <- lavPredict(cfa(block, data, meanstructure = TRUE, group = group, ...), method = method)
    if (is.list(found)) do.call(rbind, found) else unclass(found)
  })
  data.frame(data, do.call(cbind, scores))
}
regression <- function(formula, ...) unname(coef(summary(lm(formula, predicted(...))))[, 1:2])
scores <- lapply(c(regression = "regression", bartlett = "Bartlett"), function(method) list(
  apart = regression(k ~ f + h + z1, list(f, h, k), method),
  together = regression(k ~ f + h + z1, list(lines(f, h, k)), method),
  groups = regression(y ~ 0 + G + G:f, list(f), method, "G", group.equal = scalar, group.partial = "x2~1")
))
write_json(list(lavaan = as.character(packageVersion("lavaan")), sam = lapply(models, run), scores = scores,
  AER = as.character(packageVersion("AER")), outside = outside),
  "expected.json", auto_unbox = TRUE, digits = I(9))
