# Writes rows.csv and expected.json: bootstrap results of lavaan and pROC. Run it in this folder.
suppressMessages({library(lavaan); library(pROC); library(jsonlite)})
set.seed(1)
n <- 160; B <- 2000
skewed <- function() rexp(n) - 1
x <- rnorm(n); m <- 0.3 * x + skewed(); f <- rnorm(n)
d <- data.frame(g = rep(c("a", "b"), c(70, 90)), x, m, y = 0.3 * m + skewed())
wide <- sqrt(rchisq(n, 5) / 5)  # a shared scale makes the chi-square too large
for (j in 1:4) d[[paste0("v", j)]] <- (0.9 * f + 0.6 * rnorm(n)) / wide
d$status <- rbinom(n, 1, plogis(1.5 * x))
d[-1] <- round(d[-1], 4)
write.csv(d, "rows.csv", row.names = FALSE)

fit <- sem("m ~ a*x; y ~ b*m + x; ab := a*b", d, se = "bootstrap", bootstrap = B)
limits <- function(type) {
  p <- parameterEstimates(fit, boot.ci.type = type)
  p <- p[p$label != "", ]
  list(name = p$label, se = p$se, lower = p$ci.lower, upper = p$ci.upper)
}
stine <- cfa("f =~ v1 + v2 + v3 + v4", d, group = "g", group.equal = "loadings",
             test = "bollen.stine", bootstrap = B / 2)
area <- ci.auc(roc(d$status, d$x, quiet = TRUE, direction = "<"), method = "bootstrap", boot.n = B)
write_json(list(
  versions = list(lavaan = format(packageVersion("lavaan")), pROC = format(packageVersion("pROC"))),
  resamples = B, percentile = limits("perc"), bc = limits("bca.simple"),
  bollen_stine = list(resamples = B / 2, p = lavInspect(stine, "test")$bollen.stine$pvalue,
                      chisq = unname(fitMeasures(stine, "chisq"))),
  auc = as.numeric(area)[c(1, 3)]
), "expected.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)
