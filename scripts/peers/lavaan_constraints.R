# CPU seconds of lavaan's modindices() alone, or of one backward search by score tests.
# Usage: Rscript lavaan_constraints.R modindices DATA.csv MODEL.txt [GROUP]
#        Rscript lavaan_constraints.R backward DATA.csv MODEL.txt   (columns cohort and group)
suppressMessages(library(lavaan))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[2])
model <- paste(readLines(arguments[3]), collapse = "\n")
scalar <- c("loadings", "intercepts")
cpu <- function(work) sum(system.time(work)[1:2])
invisible(modindices(cfa("f =~ x1 + x2 + x3 + x4", HolzingerSwineford1939)))

search <- function(rows) {
  freed <- character()
  repeat {
    fit <- sem(model, rows, group = "group", group.equal = scalar, group.partial = freed)
    table <- parTable(fit)
    tests <- suppressWarnings(lavTestScore(fit))$uni
    row <- match(tests$lhs, table$plabel)
    statistic <- ifelse(table$op[row] == "=~", tests$X2, 0)
    if (max(statistic) < qchisq(0.95, 1)) return(length(freed))
    freed <- c(freed, paste0("f=~", table$rhs[row[which.max(statistic)]]))
  }
}
if (arguments[1] == "backward") {
  cohorts <- split(data, data$cohort)
  cat(sprintf("seconds=%g\n", cpu(steps <- sapply(cohorts, search)) / length(cohorts)))
  cat(sprintf("steps=%d\n", sum(steps)))
} else {
  groups <- if (length(arguments) > 3) list(group = arguments[4], group.equal = scalar)
  fit <- do.call(sem, c(list(model, data, se = "none", baseline = FALSE), groups))
  cat(sprintf("seconds=%g\n", cpu(found <- suppressWarnings(modindices(fit, standardized = FALSE)))))
  cat(sprintf("total=%.10g\n", sum(found$mi)))
}
