# CPU seconds per replication of alignment: draw, fit the configural model in lavaan without
# standard errors or a test, and align it with sirt. CATEGORIES is 0 for continuous items.
# Usage: Rscript sirt_alignment.R GROUPS ITEMS N CATEGORIES SECONDS
suppressPackageStartupMessages({ library(lavaan); library(sirt) })
given <- as.numeric(commandArgs(TRUE))
p <- given[2]; n <- given[3]; categories <- given[4]
names <- paste0("x", seq_len(p))
model <- paste("f =~", paste(names, collapse = " + "))
align <- function(groups) {
  g <- rep(seq_len(groups), each = n)
  x <- 0.7 * rnorm(groups * n, 0.2 * (g %% 3), sqrt(1 + 0.2 * (g %% 2))) + matrix(rnorm(groups * n * p, sd = sqrt(0.5)), ncol = p)
  x[, 2] <- x[, 2] + 0.4 * (g %% 4 == 2)
  if (categories) x[] <- findInterval(x, qnorm(seq_len(categories - 1) / categories))
  fit <- cfa(model, setNames(data.frame(x, g), c(names, "g")), group = "g", std.lv = TRUE,
    ordered = categories > 0, parameterization = "theta", se = "none", test = "none")
  part <- function(f) t(sapply(lavInspect(fit, "est"), f))
  item <- rep(seq_len(p), each = max(1, categories - 1))
  invariance.alignment(part(function(e) e$lambda[item]), part(function(e) if (categories) -e$tau else e$nu),
    eps = 0.01)
}
cpu <- function() sum(proc.time()[1:2])
set.seed(1); invisible(align(2))
start <- cpu(); fits <- 0
while (cpu() - start < given[5]) { align(given[1]); fits <- fits + 1 }
cat(sprintf("seconds=%g\nstart=%g\n", (cpu() - start) / fits, start))
