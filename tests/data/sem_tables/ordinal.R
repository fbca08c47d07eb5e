# Writes ordinal.json: lavaan's parameter tables with ordered variables, std.lv, growth() and lavaan().
# Rows are described as in make.R. Usage, from this folder: Rscript ordinal.R
suppressMessages({ library(lavaan); library(jsonlite) })
eval(Filter(function(e) identical(e[[2]], quote(rows_of)), as.list(parse("make.R"))[-1])[[1]])
set.seed(1)
models <- c("f=~x1+x2+x3+x4", "f=~x1+x2+x3; h=~x4+x5+x6", "f=~x1+x2+x3; f~z1; y1~f+z1",
  "f=~x1+x2+x3; h=~x4; h~f; x1~~x2", "f=~x1+a*x2+a*x3; h=~1*x4+x5; g=~f+h; x1~1; f~1")
kinds <- c("loadings", "thresholds", "intercepts", "means", "residuals", "lv.variances")
some <- function(x, most) x[sample.int(length(x), min(length(x), sample(0:most, 1)))]

case <- function(i) {
  model <- sample(models, 1)
  groups <- sample(1:3, 1, prob = c(0.2, 0.6, 0.2))
  observed <- lavNames(lavaanify(model), "ov")
  ordered <- some(grep("^[xy]", observed, value = TRUE), 7)
  categories <- setNames(as.list(sample(2:4, length(ordered), TRUE)), ordered)
  equal <- if (groups > 1) some(setdiff(kinds, if (!length(ordered)) "thresholds"), 6) else character()
  partial <- if (length(equal)) some(c("f=~x2", "x2~1", "x3~~x3", sprintf("%s|t1", ordered)), 2)
  options <- list(std_lv = runif(1) < 0.4, parameterization = sample(c("delta", "theta"), 1),
    defaults = sample(c("sem", "growth", if (!length(ordered)) "lavaan"), 1))
  n <- 240
  data <- as.data.frame(matrix(rnorm(n * length(observed)), n, dimnames = list(NULL, observed)))
  for (name in ordered) data[[name]] <- sample(categories[[name]], n, TRUE)
  data$G <- seq_len(groups)
  fit <- suppressWarnings(get(options$defaults)(model, data, group = if (groups > 1) "G",
    group.equal = equal, group.partial = partial, ordered = if (length(ordered)) ordered,
    std.lv = options$std_lv, parameterization = options$parameterization,
    do.fit = FALSE, h1 = FALSE, baseline = FALSE, start = "simple", check.start = FALSE))
  c(options, list(model = model, groups = groups, equal = I(equal), partial = I(as.character(partial)),
    categories = categories, rows = rows_of(parTable(fit))))
}
write_json(list(lavaan = format(packageVersion("lavaan")), cases = lapply(1:200, case)),
  "ordinal.json", auto_unbox = TRUE, na = "null")
