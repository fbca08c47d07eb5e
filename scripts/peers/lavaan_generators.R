# One data set from lavaan's simulateData: one factor with P items, normal or shaped, whole or cut.
# Usage: Rscript lavaan_generators.R REPLICATIONS N P   (start-up time and a first draw are not counted)
suppressPackageStartupMessages(library(lavaan))
arguments <- as.integer(commandArgs(TRUE))
reps <- arguments[1]; n <- arguments[2]; items <- paste0("x", seq_len(arguments[3]))
cpu <- function() sum(proc.time()[1:2])

factor <- paste("f =~", paste0("0.7*", items, collapse = " + "), "\n f ~~ 1*f\n")
scores <- paste(factor, paste0(items, " ~~ 0.51*", items, collapse = "\n"))
cut <- function(thresholds) paste(factor, paste(items, "|", thresholds, collapse = "\n"))
five <- cut("-1.5*t1 + -0.5*t2 + 0.5*t3 + 1.5*t4")

timed <- function(name, model, ...) {
  draw <- function() simulateData(model, sample.nobs = n, ...)
  draw()
  began <- cpu(); for (r in seq_len(reps)) draw()
  cat(sprintf("%s=%g\n", name, (cpu() - began) / reps))
}
set.seed(1)
timed("normal", scores)
timed("shaped", scores, skewness = 2, kurtosis = 7)
timed("five", five)
timed("shaped_five", five, skewness = 2, kurtosis = 7)
timed("binary", cut("0.5*t1"))
