# Writes expected.json: every estimator, treatment of missing values and information, for ../sem_assorted/data.csv.
# Where a covariate has missing values, lavaan keeps those rows by modelling the covariates (fixed.x = FALSE).
# Usage, from this folder: Rscript make.R
suppressMessages({ library(lavaan); library(jsonlite) })
data <- read.csv("../sem_assorted/data.csv")
models <- list(
  factor = list("f =~ m1 + m2 + m3 + x4 + x5"),
  groups = list("f =~ m1 + m2 + m3 + x4 + x5", group = "G", group.equal = c("loadings", "intercepts")),
  covariates = list("f =~ m1 + m2 + m3 + x5; f ~ z2; my ~ f + z3", group = "G", group.equal = "intercepts"),
  complete = list("f =~ x1 + x2 + x3 + x5; f ~ z2 + z3"),
  missing_covariate = list("f =~ m1 + m2 + m3 + x5; my ~ f + mz + z3")
)
grid <- expand.grid(name = names(models), estimator = c("ML", "MLM", "MLR"), missing = c("listwise", "ml"),
  information = c("expected", "observed"), stringsAsFactors = FALSE)
grid <- subset(grid, estimator != "MLM" | missing != "ml")
record <- function(name, estimator, missing, information) {
  options <- c(models[[name]][-1], estimator = estimator, information = information, if (missing == "ml") c(missing = "ml"))
  modelled <- name == "missing_covariate" && missing == "ml"
  fitted <- function(options) do.call(sem, c(list(models[[name]][[1]], data), options))
  fit <- fitted(c(options, fixed.x = !modelled))
  table <- subset(parTable(fit), free > 0 & !lhs %in% c("mz", "z3"))
  found <- fitMeasures(fit)
  indices <- paste0(c("cfi", "tli", "rmsea"), if (estimator != "ML") ".robust")
  # The robust indices and the likelihood condition on the covariates.
  conditional <- if (modelled) fitMeasures(fitted(modifyList(options, list(missing = "ml.x")))) else found
  if (estimator != "ML") found[indices] <- conditional[indices]
  test <- if (estimator == "ML") "chisq" else "chisq.scaled"
  list(name = paste(name, estimator, missing, information, sep = "-"), model = models[[name]][[1]], options = options,
    n = sum(lavInspect(fit, "nobs")), df = found[["df"]], chisq = found[[test]],
    npar = conditional[["npar"]], loglik = conditional[["logl"]],
    indices = as.list(setNames(found[c(indices, "srmr")], c("cfi", "tli", "rmsea", "srmr"))),
    names = with(table, paste0(lhs, op, rhs, ifelse(group > 1, paste0(".g", group), ""))), est = table$est, se = table$se)
}
write_json(list(lavaan = format(packageVersion("lavaan")), fits = unname(do.call(Map, c(record, grid)))),
  "expected.json", auto_unbox = TRUE, digits = 7, na = "string")
