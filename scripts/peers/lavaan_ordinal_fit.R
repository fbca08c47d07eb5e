# Fit ordinal items in the groups of column `group` by WLSMV, and print what `simstudy fit` does.
# Usage: Rscript lavaan_ordinal_fit.R DATA.csv MODEL.txt
suppressMessages(library(lavaan))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
used <- system.time(fit <- cfa(readLines(arguments[2]), data, ordered = TRUE, group = "group",
                               group.equal = c("thresholds", "loadings")))
stopifnot(lavInspect(fit, "converged"))
print(summary(fit, fit.measures = TRUE, standardized = TRUE, fm_args = list(robust = FALSE)))
cat(sprintf("fit=%g\nprocess=%g\n", sum(used[1:2]), sum(proc.time()[1:2])))
