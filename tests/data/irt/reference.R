# Item response models fitted by mirt, at a tight tolerance and with a fine quadrature.
# Usage, in this folder: Rscript reference.R [CASE ...]. Each case's data and results go to CASE.json.
suppressPackageStartupMessages({library(mirt); library(jsonlite)})

# `slopes` is items by latent variables. A group is a list of n, mean and cov, and optionally a shift.
draw <- function(slopes, categories, groups, missing = 0, noise = rlogis) {
  slopes <- as.matrix(slopes); p <- nrow(slopes); categories <- rep_len(categories, p)
  cuts <- lapply(categories, function(k) 1.2 * qnorm(seq_len(k - 1) / k) + runif(1, -0.7, 0.7))
  parts <- lapply(groups, function(g) {
    f <- matrix(rnorm(g$n * ncol(slopes)), g$n) %*% chol(g$cov) + rep(g$mean, each = g$n)
    y <- f %*% t(slopes) + noise(g$n * p) + rep(if (is.null(g$shift)) 0 else g$shift, each = g$n)
    sapply(seq_len(p), function(j) findInterval(y[, j], cuts[[j]]))
  })
  x <- do.call(rbind, parts); colnames(x) <- paste0("x", seq_len(p))
  x[, -1][runif(length(x[, -1])) < missing] <- NA
  list(x = x, group = rep(seq_along(groups), sapply(groups, `[[`, "n")))
}
standard <- function(n, r = NULL) list(n = n, mean = 0, cov = if (is.null(r)) 1 else r + (1 - r) * diag(2))

# `edit` changes mirt's table of starting values and free parameters.
fit <- function(data, model = 1, quadpts = 101, limit = 8, edit = identity, ...) {
  run <- function(...) {
    technical <- list(NCYCLES = 20000, theta_lim = c(-limit, limit))
    if (max(data$group) == 1) return(mirt(data$x, model, technical = technical, ...))
    multipleGroup(data$x, model, factor(data$group), technical = technical, ...)
  }
  values <- edit(run(pars = "values", ...))
  found <- run(pars = values, quadpts = quadpts, TOL = 1e-8, SE = TRUE, verbose = FALSE, ...)
  stopifnot(extract.mirt(found, "converged"))
  found
}
set <- function(values, item, name, value, est) {
  at <- values$item %in% item & values$name %in% name
  values$value[at] <- value; values$est[at] <- est
  values
}

# Estimates and standard errors by lavaan's names. mirt's intercepts are minus the thresholds.
parameters <- function(found, groups) {
  tables <- coef(found, printSE = TRUE)
  if (groups == 1) tables <- list(tables)
  out <- list()
  for (g in seq_len(groups)) for (item in names(tables[[g]])) for (name in colnames(tables[[g]][[item]])) {
    pair <- unname(tables[[g]][[item]][, name])
    if (is.na(pair[2])) next
    digits <- strsplit(gsub("\\D", "", name), "")[[1]]
    key <- switch(substr(name, 1, 1),
      a = paste0("f", digits, "=~", item), d = paste0(item, "|t", if (length(digits)) digits else 1),
      M = paste0("f", digits, "~1"), C = paste0("f", digits[2], "~~f", digits[1]))
    out[[paste0(key, if (g > 1) paste0(".g", g))]] <- pair * c(if (startsWith(name, "d")) -1 else 1, 1)
  }
  out
}
result <- function(data, options, found, rivals = list()) {
  loglik <- function(f) extract.mirt(f, "logLik"); size <- function(f) extract.mirt(f, "nest")
  list(
    version = paste("mirt", packageVersion("mirt")), options = options,
    sizes = I(as.vector(table(data$group))),
    items = apply(data$x, 2, function(x) paste(ifelse(is.na(x), ".", x), collapse = ""), simplify = FALSE),
    parameters = parameters(found, max(data$group)),
    indices = list(loglik = loglik(found), npar = size(found), aic = extract.mirt(found, "AIC"), bic = extract.mirt(found, "BIC")),
    tests = lapply(rivals, function(other) abs(c(2 * (loglik(other) - loglik(found)), size(other) - size(found))))
  )
}
measures <- function(f, items) paste0(f, " =~ ", paste0("x", items, collapse = " + "))
lines <- function(...) paste(..., sep = "\n")
linked <- c("free_means", "free_var")
scalar <- c("loadings", "thresholds")
two <- function(first, second, p) mirt.model(cbind(seq_len(p) %in% first, seq_len(p) %in% second) * 1, COV = diag(2) == 0)
probit_item <- function(k) createItem(
  paste0("probit", k), par = setNames(c(1, -qnorm(seq_len(k - 1) / k)), c("a1", paste0("d", seq_len(k - 1)))),
  est = rep(TRUE, k), P = function(par, Theta, ncat) {
    above <- cbind(1, pnorm(outer(par[1] * Theta[, 1], par[-1], "+")), 0)
    pmax(above[, -ncol(above)] - above[, -1], 1e-100)
  })

cases <- list(
  binary = function() {
    data <- draw(seq(0.6, 2.2, length.out = 20), 2, list(standard(1000)))
    same <- fit(data, mirt.model("F = 1-20\nCONSTRAIN = (1-20, a1)"))
    rival <- paste0("f1 =~ ", paste0("a*x", 1:20, collapse = " + "))
    options <- list(model = measures("f1", 1:20), std_lv = TRUE, compare = list(rasch = list(model = rival)))
    result(data, options, fit(data), list(rasch = same))
  },
  marker_reversed_missing = function() {
    data <- draw(c(1.3, -1.5, 0.9, 1.8, -0.7, 1.1, 1.4), 2, list(standard(700)), missing = 0.25)
    found <- fit(data, limit = 10, edit = function(v) set(set(v, "x1", "a1", 1, FALSE), "GROUP", "COV_11", 1, TRUE))
    result(data, list(model = measures("f1", 1:7)), found)
  },
  rasch = function() {
    data <- draw(rep(1.2, 6), 2, list(standard(150)))
    model <- paste0("f1 =~ ", paste0("1*x", 1:6, collapse = " + "))
    result(data, list(model = model), fit(data, limit = 10, itemtype = "Rasch"))
  },
  graded_missing = function() {
    data <- draw(seq(2.6, 0.8, length.out = 8), c(5, 2, 3, 7), list(standard(600)), missing = 0.15)
    result(data, list(model = measures("f1", 1:8), std_lv = TRUE), fit(data))
  },
  probit = function() {
    data <- draw(c(0.6, 1.2, 0.9, 1.4, 0.8), c(2, 4), list(standard(500)), missing = 0.1, noise = rnorm)
    found <- fit(data, quadpts = 61, limit = 6, itemtype = rep_len(c("probit2", "probit4"), 5),
      customItems = list(probit2 = probit_item(2), probit4 = probit_item(4)))
    result(data, list(model = measures("f1", 1:5), std_lv = TRUE, link = "probit"), found)
  },
  three_groups = function() {
    groups <- list(standard(500), list(n = 400, mean = 0.6, cov = 1.5), list(n = 300, mean = -0.5, cov = 0.6))
    data <- draw(seq(1, 2, length.out = 8), 2, groups)
    options <- list(model = measures("f1", 1:8), std_lv = TRUE, equal = scalar, compare = list(
      configural = list(equal = list()), metric = list(equal = "loadings")))
    rivals <- list(configural = fit(data), metric = fit(data, limit = 10, invariance = c("slopes", "free_var")))
    result(data, options, fit(data, limit = 10, invariance = c(colnames(data$x), linked)), rivals)
  },
  graded_partial = function() {
    focal <- list(n = 350, mean = -0.4, cov = 1.3, shift = c(0, 0, 0, 0, 0, 0.5))
    data <- draw(c(1.5, 1.1, 2, 1.3, 1.7, 1.4), 4, list(standard(450), focal), missing = 0.1)
    options <- list(model = measures("f1", 1:6), std_lv = TRUE, equal = scalar,
      partial = c("f1=~x6", paste0("x6|t", 1:3)), compare = list(dif = list(partial = list())))
    full <- fit(data, invariance = c(colnames(data$x), linked))
    result(data, options, fit(data, invariance = c(paste0("x", 1:5), linked)), list(dif = full))
  },
  steep_and_distant = function() {
    data <- draw(runif(30, 2, 4), 2, list(standard(400), list(n = 400, mean = 1.8, cov = 2.2)))
    found <- fit(data, quadpts = 241, limit = 11, invariance = c(colnames(data$x), linked))
    result(data, list(model = measures("f1", 1:30), std_lv = TRUE, equal = scalar), found)
  },
  two_close = function() {
    slopes <- cbind(c(1.6, 2, 1.4, 2.2, 0, 0, 0, 0), c(0, 0, 0, 0, 1.8, 1.5, 2.1, 1.7))
    data <- draw(slopes, 3, list(standard(600, 0.88)))
    model <- lines(measures("f1", 1:4), measures("f2", 5:8))
    result(data, list(model = model, std_lv = TRUE), fit(data, two(1:4, 5:8, 8), 45, 6))
  },
  cross_loading = function() {
    slopes <- cbind(c(1.6, 2, 1.4, 1.8, 0.9, 0, 0, 0), c(0, 0, 0, 0, 1.1, 1.5, 2.1, 1.7))
    data <- draw(slopes, c(2, 3), list(standard(700, -0.3)), missing = 0.1)
    simple <- lines(measures("f1", 1:4), measures("f2", 5:8))
    options <- list(model = lines(simple, "f1 =~ x5"), std_lv = TRUE, compare = list(simple = list(model = simple)))
    rivals <- list(simple = fit(data, two(1:4, 5:8, 8), 35, 6))
    result(data, options, fit(data, two(1:5, 5:8, 8), 35, 6), rivals)
  },
  two_by_two_groups = function() {
    slopes <- cbind(c(1.6, 2, 1.4, 0, 0, 0), c(0, 0, 0, 1.5, 1.9, 1.7))
    focal <- list(n = 400, mean = c(0.4, -0.3), cov = matrix(c(1.2, 0.3, 0.3, 0.8), 2))
    data <- draw(slopes, 3, list(standard(400, 0.5), focal))
    found <- fit(data, two(1:3, 4:6, 6), 41, 7, invariance = c(colnames(data$x), linked))
    model <- lines(measures("f1", 1:3), measures("f2", 4:6))
    result(data, list(model = model, std_lv = TRUE, equal = scalar), found)
  }
)

chosen <- if (length(commandArgs(TRUE))) commandArgs(TRUE) else names(cases)
for (name in chosen) {
  set.seed(match(name, names(cases)))
  write_json(cases[[name]](), paste0(name, ".json"), auto_unbox = TRUE, digits = 8, pretty = TRUE)
}
