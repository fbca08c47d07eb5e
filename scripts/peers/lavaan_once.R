# CPU seconds of a single call of lavaan's sem(), for fits that are too slow to repeat.
# Usage: Rscript lavaan_once.R DATA.csv MODEL.txt [OPTION=VALUE...]
suppressMessages(library(lavaan))
invisible(cfa("f =~ x1 + x2 + x3 + x4", HolzingerSwineford1939))  # loads its code
arguments <- commandArgs(TRUE)
options <- as.list(setNames(sub(".*=", "", arguments[-(1:2)]), sub("=.*", "", arguments[-(1:2)])))
given <- c(list(readLines(arguments[2]), read.csv(arguments[1])), options)
used <- system.time(fit <- do.call(sem, given))
stopifnot(lavInspect(fit, "converged"))
cat(sprintf("seconds=%g\n", used[["user.self"]] + used[["sys.self"]]))
