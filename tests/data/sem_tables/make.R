# Writes expected.json: lavaan's parameter tables for random models, modifiers and equalities.
# A row is a fixed value, or else the name of the first row to which it is held equal.
# Usage, from this folder: Rscript make.R [CASES SEED FILE]
suppressMessages({ library(lavaan); library(jsonlite) })
given <- commandArgs(TRUE)
if (!length(given)) given <- c(300, 1, "expected.json")
set.seed(as.integer(given[2]))

models <- list(
  c("f=~x1", "f=~x2", "f=~x3", "h=~x4", "h=~x5", "h=~x6"),
  c("f=~x1", "f=~x2", "f=~x3", "f~z1", "f~z2", "y1~f", "y2~f", "y2~z1"),
  c("f=~x1", "f=~x2", "f=~x3", "f~~z1", "y1~f", "y1~z1", "y1~z2"),
  c("f=~x1", "f=~x2", "h=~x3", "h=~x4", "k=~x5", "k=~x6", "g=~f", "g=~h", "g=~k"),
  c("f=~x1", "f=~x2", "h=~x3", "k=~x4", "k=~x5", "k=~x2", "h~f", "k~f", "y1~f"),
  c("y1~z1", "y1~z2", "y2~y1", "y3~y1", "y3~z1"),
  c("f=~x1", "f=~x2", "f=~x3", "g=~f", "g=~x4", "g=~x5", "x2~z1", "y1~x3")
)
kinds <- c("loadings", "intercepts", "means", "regressions", "residuals", "residual.covariances",
  "lv.variances", "lv.covariances")
some <- function(x, most) x[sample.int(length(x), min(length(x), sample(0:most, 1)))]

modifier <- function(groups) {
  each <- function(pool) sprintf("c(%s)*", paste(sample(pool, groups, TRUE), collapse = ","))
  labels <- sample(letters[c(1:5, 9:10, 12:23)], 3)
  switch(sample(6, 1), "NA*", "0.5*", paste0(labels[1], "*"), each(labels), each(c(labels, "NA", "NA")),
    each(c("0.5", "1", "NA", "NA")))
}

written <- function(term, groups) {
  count <- sample(0:2, 1, prob = c(0.7, 0.27, 0.03))
  if (!count) return(term)
  if (count == 2) return(sub("(=~|~~|~)(.*)", sprintf("\\1NA*\\2+%s*\\2", sample(c("a", "b"), 1)), term))
  sub("(=~|~~|~)", paste0("\\1", modifier(groups)), term)
}

rows_of <- function(table) {
  names <- with(table, paste0(lhs, op, rhs, ifelse(group > 1, paste0(".g", group), "")))
  class <- seq_along(names)
  row_of <- function(label) which(table$plabel == label | table$label == label)[1]
  for (i in which(table$op == "==")) {
    pair <- class[c(row_of(table$lhs[i]), row_of(table$rhs[i]))]
    class[class %in% pair] <- min(pair)
  }
  own <- which(table$op != "==" & table$exo == 0)
  setNames(lapply(own, function(i) if (table$free[i]) names[class[i]] else table$ustart[i]), names[own])
}

case <- function(i) {
  groups <- sample(1:3, 1, prob = c(0.1, 0.6, 0.3))
  terms <- models[[sample(length(models), 1)]]
  variables <- unique(unlist(strsplit(terms, "=~|~~|~")))
  pairs <- apply(combn(variables, 2), 2, function(pair) paste(sample(pair), collapse = "~~"))
  extra <- c(some(paste0(variables, "~1"), 2), some(paste0(variables, "~~", variables), 1),
    some(pairs[!grepl("f", pairs) | !grepl("z1", pairs)], 2))
  model <- paste(sapply(c(terms, extra), written, groups), collapse = "; ")
  equal <- if (groups > 1) some(kinds, 8) else character()
  free <- c(terms, extra, paste0(variables, "~1"), paste0(variables, "~~", variables))
  partial <- if (length(equal)) unique(c(some(terms[1], 1), some(free, 3))) else character()
  observed <- grep("^[xyz]", variables, value = TRUE)
  data <- as.data.frame(matrix(rnorm(30 * groups * length(observed)), ncol = length(observed),
    dimnames = list(NULL, observed)))
  data$G <- seq_len(groups)
  rows <- tryCatch(rows_of(parTable(suppressMessages(suppressWarnings(sem(model, data, group = if (groups > 1) "G",
    group.equal = equal, group.partial = c(partial, sub("(.*)~~(.*)", "\\2~~\\1", partial)),
    do.fit = FALSE, h1 = FALSE, baseline = FALSE,
    representation = "RAM", start = "simple", check.start = FALSE))))), error = function(e) conditionMessage(e))
  list(model = model, groups = groups, equal = I(equal), partial = I(partial), rows = rows)
}
write_json(list(lavaan = format(packageVersion("lavaan")), cases = lapply(seq_len(as.integer(given[1])), case)),
  given[3], auto_unbox = TRUE, na = "null")
