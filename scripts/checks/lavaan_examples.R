# Runs the examples on lavaan's help pages, and saves each fit to rows: its model, data and results.
# Usage: Rscript lavaan_examples.R FOLDER
suppressMessages({ library(lavaan); library(jsonlite) })
folder <- commandArgs(TRUE)[1]
fits <- list()

keep <- function(model, fit) {
  if (!is.character(model) || !lavInspect(fit, "converged") || fit@Data@data.type != "full") return()
  if (lavInspect(fit, "nlevels") > 1 || any(grepl("efa(", model, fixed = TRUE))) return()
  used <- lavInspect(fit, "options")
  if (!any(grepl("~", model)) || used$estimator == "PML" || used$likelihood == "wishart") return()
  if (used$estimator == "IV" && anyDuplicated(names(coef(fit)))) return()
  data <- lavInspect(fit, "data", drop.list.single.group = FALSE)
  rows <- do.call(rbind, lapply(seq_along(data), function(g) data.frame(data[[g]], .group = g)))
  write.csv(rows, file.path(folder, paste0(length(fits), ".csv")), row.names = FALSE)
  table <- parTable(fit)
  table <- table[table$free > 0, ]
  options <- used[c("auto.var", "orthogonal", "estimator.orig", "std.lv", "meanstructure", "missing", "model.type",
    "group.equal", "group.partial", "parameterization")]
  fits[[length(fits) + 1]] <<- list(page = page, model = paste(model, collapse = "\n"), options = options,
    ordered = I(lavNames(fit, "ov.ord")), estimate = I(table$est), se = I(table$se),
    names = I(with(table, paste0(lhs, op, rhs, ifelse(group > 1, paste0(".g", group), "")))))
}

pages <- tools::Rd_db("lavaan")
for (page in grep("plot|efa|Bootstrap|List|Export|_cv", names(pages), value = TRUE, invert = TRUE)) {
  tools::Rd2ex(pages[[page]], file <- tempfile(), commentDontrun = FALSE)
  scope <- new.env()
  for (line in if (file.exists(file)) tryCatch(parse(file), error = function(e) NULL)) {
    value <- try(capture.output(result <- suppressWarnings(eval(line, scope))), silent = TRUE)
    if (!inherits(value, "try-error") && is(result, "lavaan") && is.null(result@internal$sam.method))
      try(keep(eval(result@call$model, scope), result), silent = TRUE)
  }
}
write_json(fits, file.path(folder, "fits.json"), auto_unbox = TRUE, digits = 10, na = "null")
