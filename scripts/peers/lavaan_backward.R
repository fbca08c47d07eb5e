# The backward search of designs/jung-yoon.toml as a loop in lavaan: CPU seconds a replication.
# Arguments: the replications of each of the three conditions.
suppressPackageStartupMessages(library(lavaan))
reps <- as.integer(commandArgs(TRUE)[1])
model <- "f =~ x1 + x2 + x3 + x4 + x5 + x6"

draw <- function(loadings, mean, variance, group, n = 250) {
  x <- 1 + outer(rnorm(n, mean, sqrt(variance)), loadings) + rnorm(6 * n, sd = sqrt(0.3))
  data.frame(setNames(as.data.frame(x), paste0("x", 1:6)), group = group)
}

search <- function(data) {
  freed <- character()
  repeat {
    fit <- cfa(model, data, group = "group", group.equal = c("loadings", "intercepts"),
               group.partial = freed)
    table <- parTable(fit)
    tests <- lavTestScore(fit)$uni
    rows <- table[match(tests$lhs, table$plabel), ]
    p <- ifelse(rows$op == "=~", tests$p.value, 1)
    if (min(p) >= 0.05) return(freed)
    freed <- c(freed, paste0("f=~", rows$rhs[which.min(p)]))
  }
}

replicate_one <- function(difference) {
  lower <- 0.7 - difference * (1:6 %in% c(2, 4))
  search(rbind(draw(rep(0.7, 6), 0, 1, 1), draw(lower, 0.2, 1.3, 2)))
}

set.seed(1)
invisible(replicate_one(0.4))  # to compile R's functions
used <- system.time(for (difference in rep(c(0, 0.2, 0.4), reps)) replicate_one(difference))
cat("seconds=", sum(used[1:2]) / (3 * reps), "\n", sep = "")
