# CPU seconds per replication of sam() in lavaan, from rows, with its two-step standard errors.
# Usage: Rscript lavaan_sam.R GROUPS LATENT INDICATORS N SECONDS
suppressPackageStartupMessages(library(lavaan))
given <- as.numeric(commandArgs(TRUE))
groups <- given[1]; latent <- given[2]; p <- given[3]; n <- given[4]
owner <- (seq_len(p) - 1) %% latent + 1
names <- paste0("x", seq_len(p))
loadings <- 0.7 * outer(owner, seq_len(latent), "==")
root <- chol(loadings %*% (0.3 + 0.7 * diag(latent)) %*% t(loadings) + 0.51 * diag(p))
model <- c(paste0("f", seq_len(latent), " =~ ", tapply(names, owner, paste, collapse = " + ")),
  paste("f1 ~", paste0("f", 2:latent, collapse = " + ")))
fit <- function(model, groups) {
  rows <- setNames(data.frame(matrix(rnorm(groups * n * p), ncol = p) %*% root), names)
  rows$g <- rep(seq_len(groups), n)
  sam(model, rows, group = if (groups > 1) "g", group.equal = if (groups > 1) c("loadings", "intercepts") else "")
}
cpu <- function() sum(proc.time()[1:2])
set.seed(1); invisible(fit(model[1], 1))
began <- cpu(); fits <- 0
while (cpu() - began < given[5]) { fit(model, groups); fits <- fits + 1 }
cat(sprintf("seconds=%g\n", (cpu() - began) / fits))
