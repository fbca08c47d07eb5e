# References for alignment, from lavaan and sirt. Run in this folder: Rscript make.R
#
# The loss is (d^2 + 0.01)^(1/4), with the weights sqrt(n_g n_h), on items divided by their pooled
# standard deviations. `sirt` is invariance.alignment's own result with each group first in turn,
# since its origin is the first group's mean. Its unit is the geometric mean of the SDs (fixed =
# FALSE), with which it reaches the minimum only on numerical derivatives. `centred` minimises
# sirt's loss function with the origin and unit that simstudy uses, which depend on no one group.
suppressPackageStartupMessages({ library(lavaan); library(sirt); library(jsonlite) })
set.seed(1)
model <- "f =~ x1 + x2 + x3 + x4 + x5 + x6"

draw <- function(sizes, cuts) do.call(rbind, lapply(seq_along(sizes), function(g) {
  loadings <- c(.8, .7, .6, .7, .8, .6) - .35 * (g %% 3 == 0) * (1:6 == 2)
  intercepts <- .5 * (g %% 2 == 0) * (1:6 == 4)
  f <- rnorm(sizes[g], c(0, .4, -.3, .2, -.1)[(g - 1) %% 5 + 1], c(1, 1.2, .85)[(g - 1) %% 3 + 1])
  x <- t(intercepts + t(outer(f, loadings))) + rnorm(6 * sizes[g], sd = .7)
  x[] <- if (length(cuts)) findInterval(x, cuts) else round(x, 2)
  data.frame(g = g, setNames(data.frame(x), paste0("x", 1:6)))
}))

reference <- function(name, sizes, cuts = NULL) {
  rows <- draw(sizes, cuts)
  write.csv(rows, paste0(name, ".csv"), row.names = FALSE)
  fit <- cfa(model, rows, group = "g", std.lv = TRUE, ordered = length(cuts) > 0,
    parameterization = "theta")
  est <- lavInspect(fit, "est")
  part <- function(f) t(sapply(est, f))
  lambda <- part(function(e) e$lambda)
  nu <- part(function(e) if (length(cuts)) -e$tau else e$nu)
  sd <- sqrt(colSums(sizes * (lambda^2 + part(function(e) diag(e$theta)))) / sum(sizes))
  item <- rep(1:6, each = max(1, length(cuts)))
  lambda <- t(t(lambda) / sd)[, item]
  nu <- t(t(nu) / sd[item])
  G <- length(sizes); w <- sqrt(sizes); weights <- matrix(w, G, length(item))
  relative <- function(alpha, psi) list(mean = (alpha - alpha[1]) / psi[1], variance = (psi / psi[1])^2)
  own <- lapply(1:G, function(first) {
    at <- c(first, setdiff(1:G, first))
    pars <- invariance.alignment(lambda[at, ], nu[at, ], weights[at, ], eps = .01,
      fixed = FALSE, num_deriv = TRUE)$pars
    relative(pars$alpha0[order(at)], pars$psi0[order(at)])
  })
  pairs <- t(combn(G, 2))
  unpack <- function(x) {
    centre <- function(u) c(-sum(w[-1] * u) / w[1], u)
    psi <- exp(centre(x[1:(G - 1)]))
    list(alpha = centre(x[-(1:(G - 1))]) * psi, psi = psi)
  }
  loss <- function(x) with(unpack(x), sirt:::sirt_rcpp_invariance_alignment_opt_fct(
    nu = nu, lambda = lambda, alpha0 = alpha, psi0 = psi, group_combis = pairs - 1, wgt = weights,
    align_scale = c(1, 1), align_pow = c(.25, .25), eps = .01, type = "AM", reparam = FALSE, meth = 1,
    wgt_combi = weights[pairs[, 1], , drop = FALSE] * weights[pairs[, 2], ] / mean(sizes))$fopt)
  tries <- replicate(30, simplify = FALSE, optim(rnorm(2 * G - 2, sd = .3), loss, method = "BFGS",
    control = list(reltol = 1e-15, maxit = 1000, ndeps = rep(1e-5, 2 * G - 2))))
  best <- unpack(tries[[which.min(sapply(tries, `[[`, "value"))]]$par)
  list(sirt = own, centred = relative(best$alpha, best$psi))
}

write_json(list(
  versions = sapply(c("lavaan", "sirt"), function(p) format(packageVersion(p)), simplify = FALSE),
  two = reference("two", c(250, 200)),
  eight = reference("eight", c(150, 200, 250, 150, 200, 150, 200, 150)),
  graded = reference("graded", c(400, 300, 350), c(-.5, .5))
), "expected.json", digits = 7, auto_unbox = TRUE)
