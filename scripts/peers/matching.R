# CPU seconds per replication of drawing and testing every item against the total score, with
# mantelhaen.test and with three fits of glm.fit or polr.
# Usage: Rscript matching.R GROUPS ITEMS N CATEGORIES SECONDS
given <- as.numeric(commandArgs(TRUE))
groups <- given[1]; p <- given[2]; n <- given[3]; categories <- given[4]
g <- factor(rep(seq_len(groups), each = n))
draw <- function() {
  x <- 0.7 * rnorm(groups * n) + rnorm(groups * n * p, sd = sqrt(0.5))
  matrix(findInterval(x, qnorm(seq_len(categories - 1) / categories)), ncol = p)
}
mh <- function(x, score) {
  kept <- score %in% score[duplicated(score)]
  for (j in 1:p) mantelhaen.test(table(g[kept], x[kept, j], score[kept]), correct = FALSE)
}
logistic <- function(x, score) for (terms in c(~score, ~score + g, ~score * g)) {
  z <- model.matrix(terms, data.frame(score = drop(scale(score)), g))
  for (j in 1:p) {
    if (categories == 2) glm.fit(z, x[, j], family = binomial()) else MASS::polr(factor(x[, j]) ~ z[, -1])
  }
}
cpu <- function() sum(proc.time()[1:2])
set.seed(1)
for (name in c("mh", "logistic")) {
  start <- cpu(); fits <- 0
  while (cpu() - start < given[5]) { x <- draw(); get(name)(x, rowSums(x)); fits <- fits + 1 }
  cat(sprintf("%s=%g\n", name, (cpu() - start) / fits))
}
