# Writes expected.json: the indices of a scalar model less those of a metric one, for ../sem_assorted/data.csv.
# Usage, from this folder: Rscript make.R
suppressMessages({ library(lavaan); library(jsonlite) })
data <- read.csv("../sem_assorted/data.csv")
model <- "f =~ m1 + m2 + m3 + x4 + x5"
record <- function(estimator, missing) {
  robust <- paste0(c("cfi", "tli", "rmsea"), if (estimator != "ML") ".robust")
  indices <- function(equal) {
    fit <- sem(model, data, group = "G", group.equal = equal, estimator = estimator, missing = missing)
    unclass(fitMeasures(fit))[c("logl", "npar", "aic", "bic", robust, "srmr")]
  }
  differences <- indices(c("loadings", "intercepts")) - indices("loadings")
  names(differences) <- c("loglik", "npar", "aic", "bic", "cfi", "tli", "rmsea", "srmr")
  list(model = model, estimator = estimator, missing = missing, differences = as.list(differences))
}
fits <- Map(record, c("ML", "MLM", "MLR", "ML", "MLR"), c("listwise", "listwise", "listwise", "fiml", "fiml"))
write_json(list(lavaan = format(packageVersion("lavaan")), fits = unname(fits)), "expected.json", auto_unbox = TRUE, digits = 7)
