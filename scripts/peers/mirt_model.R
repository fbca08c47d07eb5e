# CPU seconds per replication of a 2PL or graded model in mirt, at its default tolerance and
# quadrature, with standard errors. Several groups share their items' parameters.
# Usage: Rscript mirt_model.R GROUPS LATENT ITEMS CATEGORIES N SECONDS
suppressPackageStartupMessages(library(mirt))
given <- as.numeric(commandArgs(TRUE))
groups <- given[1]; latent <- given[2]; p <- given[3]; categories <- given[4]; n <- given[5]
owner <- (seq_len(p) - 1) %% latent + 1
slopes <- seq(0.5, 1.1, length.out = p)
shifts <- seq(-1, 1, length.out = p)[order(seq_len(p) %% 3)] / (categories - 1)
cuts <- qnorm(seq_len(categories - 1) / categories)
draw <- function(n) {
  f <- matrix(rnorm(n * latent), n) %*% chol(0.5 + 0.5 * diag(latent))
  y <- f[, owner] * rep(slopes, each = n) + rep(shifts, each = n) + rlogis(n * p) / 1.7
  matrix(findInterval(y, cuts), n, dimnames = list(NULL, paste0("x", seq_len(p))))
}
model <- if (latent == 1) 1 else mirt.model(outer(owner, 1:2, "==") * 1, COV = diag(2) == 0)
fit <- function() {
  x <- draw(groups * n)
  if (groups == 1) return(mirt(x, model, SE = TRUE, verbose = FALSE))
  multipleGroup(x, model, factor(rep(seq_len(groups), each = n)), SE = TRUE, verbose = FALSE,
    invariance = c("slopes", "intercepts", "free_means", "free_var"))
}
cpu <- function() sum(proc.time()[1:2])
set.seed(1); invisible(mirt(draw(300)[, 1:5], 1, SE = TRUE, verbose = FALSE))
began <- cpu(); fits <- 0
while (cpu() - began < given[6]) { fit(); fits <- fits + 1 }
cat(sprintf("seconds=%g\n", (cpu() - began) / fits))
