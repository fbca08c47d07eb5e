# Fit ordinal items in the groups of column `group` by WLSMV, and print the summary.
# Usage: Rscript lavaan_ordinal_fit.R DATA.csv MODEL.txt
suppressMessages(library(lavaan))
arguments <- commandArgs(TRUE)
fit <- cfa(readLines(arguments[2]), read.csv(arguments[1]), ordered = TRUE, group = "group",
           group.equal = c("thresholds", "loadings"))
stopifnot(lavInspect(fit, "converged"))
print(summary(fit))
