# One analysis of one data set, for benchmarks/growth.py. It prints the process's CPU seconds when
# the work begins, and then those that the work took.
# Usage: Rscript growth.R JOB DATA MODEL.txt [OPTION=VALUE...]
# DATA is a CSV file for the job `command`. Otherwise it holds the names, a null and the rows as doubles.
options(warn = -1)
arguments <- commandArgs(TRUE)
job <- arguments[1]
model <- readLines(arguments[3])
given <- as.list(setNames(sub(".*=", "", arguments[-(1:3)]), sub("=.*", "", arguments[-(1:3)])))
is_ordered <- given$items != "continuous"
measured <- grep("=~ x", model, value = TRUE)
indicators <- setNames(strsplit(sub(".*=~ ", "", measured), " + ", fixed = TRUE), sub(" =~.*", "", measured))
items <- unlist(indicators, use.names = FALSE)
scalar <- c("loadings", "intercepts", if (is_ordered) "thresholds")
resamples <- as.integer(given$resamples)

read_numbers <- function(path) {
  file <- file(path, "rb")
  on.exit(close(file))
  names <- strsplit(readBin(file, "character"), " ")[[1]]
  values <- readBin(file, "double", file.size(path) / 8)
  as.data.frame(matrix(values, ncol = length(names), byrow = TRUE, dimnames = list(NULL, names)))
}

fit <- function(..., lines = model, rows = data, with = "sem") {
  own <- given[intersect(names(given), c("estimator", "missing", "information"))]
  if (!is.null(rows$group)) own$group <- "group"
  if (!is.null(given$equal)) own$group.equal <- strsplit(given$equal, ",")[[1]]
  if (!is.null(given$partial)) own$group.partial <- given$partial
  if (!is.null(given$bounds)) own$bounds <- "pos.var"
  own$ordered <- is_ordered
  do.call(with, c(list(lines, rows), modifyList(own, list(...))))
}
bare <- function(...) fit(..., se = "none", baseline = FALSE)
regressions <- function(scores) {
  rows <- cbind(scores[names(indicators)], data[intersect(c("y", "group"), names(data))])
  fit(lines = grep("^y ~", model, value = TRUE), rows = rows, group.equal = "")
}
parameters_of <- function(item) {
  latent <- names(Filter(function(own) item %in% own, indicators))
  c(paste0(latent, "=~", item), if (is_ordered) paste0(item, "|t", 1:3) else paste0(item, "~1"))
}
unmarked <- unlist(lapply(indicators, `[`, -1))

jobs <- list(
  sem = fit,
  command = function() {
    found <- fit(rows = read.csv(arguments[2]))
    capture.output(summary(found, fit.measures = TRUE, standardized = TRUE))
  },
  instruments = function() fit(estimator = "IV"),
  sam = function() fit(with = "sam"),
  means = function() regressions(data.frame(lapply(indicators, function(own) rowMeans(data[own])))),
  scores = function() {
    each <- lapply(measured, function(line) lavPredict(bare(lines = line), method = "Bartlett", assemble = TRUE)[, 1])
    regressions(setNames(data.frame(each), names(indicators)))
  },
  mirt = function() {
    loads <- sapply(indicators, function(own) items %in% own) * 1
    spec <- if (ncol(loads) == 1) 1 else mirt.model(loads, COV = diag(2) == 0)
    if (is.null(data$group)) return(mirt(data, spec, SE = TRUE, verbose = FALSE))
    multipleGroup(data[items], spec, factor(data$group), SE = TRUE, verbose = FALSE,
      invariance = c("slopes", "intercepts", "free_means", "free_var"))
  },
  ladder = function() {
    kinds <- c(if (is_ordered) "thresholds", "loadings", "intercepts", "residuals")
    fits <- lapply(0:length(kinds), function(k) fit(group.equal = c("", kinds[seq_len(k)]), parameterization = "theta"))
    for (k in seq_along(kinds)) try(lavTestLRT(fits[[k]], fits[[k + 1]]), silent = TRUE)
  },
  modindices = function() {
    modindices(found <- fit())
    if (!is.null(data$group)) lavTestScore(found)
  },
  # Two limits need at least two further fits each.
  profile = function() {
    fit()
    for (value in c(0.8, 0.9, 1.1, 1.2)) bare(lines = c(model, paste0("f0 =~ ", value, "*x1")))
  },
  bootstrap = function() bootstrapLavaan(bare(test = "none"), R = resamples),
  permute = function() for (i in 0:resamples) bare(rows = transform(data, group = sample(group))),
  backward = function() {
    freed <- character()
    repeat {
      found <- fit(group.equal = scalar, group.partial = unlist(lapply(freed, parameters_of)))
      table <- parTable(found)
      tests <- lavTestScore(found)$uni
      row <- table[match(tests$lhs, table$plabel)[which.min(tests$p.value)], ]
      item <- if (row$op == "=~") row$rhs else row$lhs
      if (min(tests$p.value) > 0.05 / nrow(tests) || item %in% freed) return(freed)
      freed <- c(freed, item)
    }
  },
  # One round of tests, without purification.
  wald = function() for (item in unmarked) fit(group.equal = scalar, group.partial = parameters_of(item)),
  lr = function() for (item in c(items[1], unmarked)) bare(group.equal = scalar, group.partial = parameters_of(item)),
  alignment = function() {
    estimates <- lavInspect(fit(std.lv = TRUE, parameterization = "theta"), "est")
    for (latent in names(indicators)) {
      own <- indicators[[latent]]
      origins <- function(e) if (is_ordered) -e$tau[paste0(own, "|t2"), ] else e$nu[own, ]
      invariance.alignment(t(sapply(estimates, function(e) e$lambda[own, latent])), t(sapply(estimates, origins)), eps = 0.01)
    }
  },
  mh = function() for (own in indicators) {
    score <- rowSums(data[own])
    kept <- score %in% score[duplicated(score)]
    for (item in own) mantelhaen.test(table(data$group[kept], data[kept, item], score[kept]), correct = FALSE)
  },
  logistic = function() for (own in indicators) for (terms in c(~score, ~score + g, ~score * g)) {
    z <- model.matrix(terms, data.frame(score = rowSums(data[own]), g = factor(data$group)))
    for (item in own) glm.fit(z, data[[item]] == max(data[[item]]), family = binomial())
  }
)

# Load the code before timing.
suppressPackageStartupMessages(if (job == "mirt") library(mirt) else library(lavaan))
if (job == "alignment") suppressPackageStartupMessages(library(sirt))
invisible(if (job == "mirt") mirt(expand.table(LSAT7), 1, SE = TRUE, verbose = FALSE) else cfa("f =~ x1 + x2 + x3 + x4", HolzingerSwineford1939))
if (job != "command") data <- read_numbers(arguments[2])
cpu <- function() sum(proc.time()[1:2])
cat(began <- cpu(), "\n")
flush(stdout())
invisible(jobs[[job]]())
cat(cpu() - began, "\n")
