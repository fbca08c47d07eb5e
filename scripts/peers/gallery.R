# CPU seconds for the analyses of one replication of a study in docs/gallery.md. Drawing is not counted.
# Usage: Rscript gallery.R STUDY FOLDER, where FOLDER has conditions.csv and a data set for each row.
suppressPackageStartupMessages(library(lavaan))
given <- commandArgs(TRUE)
cpu <- function() sum(proc.time()[1:2])

# Work that a replication repeats is done once, and its other repetitions are added to the time.
skipped <- 0
times <- function(count, work) {
  began <- cpu(); force(work)
  skipped <<- skipped + (count - 1) * (cpu() - began)
}
loads <- function(latent, prefix, items) paste(latent, "=~", paste0(prefix, items, collapse = " + "))
fit <- function(model, d, ...) sem(paste(model, collapse = "\n"), d, ...)
by_group <- function(model, d, ...) fit(model, d, group = "group", ...)
indices <- function(fitted, ...) fitMeasures(fitted, c("pvalue", "cfi", "rmsea", ...))
two_stage <- function(d, y, z, v) {
  first <- .lm.fit(cbind(1, as.matrix(d[v])), as.matrix(d[z]))
  summary(lm(d[[y]] ~ I(as.matrix(d[z]) - first$residuals)))
}
scalar <- c("loadings", "intercepts")

studies <- list(
  `flora-curran` = function(d, at) fit(loads("f", "x", 1:10), d, ordered = TRUE, std.lv = TRUE),
  `fit-differences` = function(d, at) {
    cells <- expand.grid(i = 1:4, w = 1:4)
    x <- sprintf("x%d_%d", cells$i, cells$w)
    pairs <- which(outer(cells$i, cells$i, "==") & outer(cells$w, cells$w, "<"), arr.ind = TRUE)
    for (groups in list(letters[1:4], rep("a", 4))) {
      label <- function(kind) sapply(cells$i, \(i) sprintf("c(%s)", toString(paste0(kind, i, groups))))
      indices(by_group(c(
        sprintf("f%d =~ NA*%s + %s*%s", cells$w, x, label("l"), x), sprintf("%s ~ %s*1", x, label("t")),
        sprintf("%s ~~ %s*%s", x, label("u"), x), paste(x[pairs[, 1]], "~~", x[pairs[, 2]]),
        "f1 ~ 0*1; f1 ~~ 1*f1", sprintf("f%d ~ NA*1", 2:4)), d, ceq.simple = TRUE))
    }
  },
  `jung-yoon` = function(d, at) {
    by_group(loads("f", "x", 1:6), d)  # for the Wald tests
    freed <- character()
    repeat {
      fitted <- by_group(loads("f", "x", 1:6), d, group.equal = scalar, group.partial = freed)
      tests <- lavTestScore(fitted)$uni
      rows <- parTable(fitted)[match(tests$lhs, parTable(fitted)$plabel), ]
      p <- ifelse(rows$op == "=~", tests$p.value, 1)
      if (min(p) >= 0.05) break
      freed <- c(freed, paste0("f=~", rows$rhs[which.min(p)]))
    }
  },
  mackinnon = function(d, at) {
    x <- cbind(1, d$x, d$m); y <- d$y
    product <- function(r) .lm.fit(x[r, 1:2], x[r, 3])$coefficients[2] * .lm.fit(x[r, ], y[r])$coefficients[3]
    quantile(replicate(1000, product(sample.int(at$n, replace = TRUE))), c(0.025, 0.975))
  },
  ozenne = function(d, at) {
    fit(c(loads("eta", "Y", 1:4), "eta ~ 1 + Age + Gene2; Y2 ~ Gene1; Y1 ~ 0*1"), d)
    times(4, two_stage(d, "Y3", "Y1", c("Y2", "Y4", "Age", "Gene1", "Gene2")))
  },
  `selection-accuracy` = function(d, at) by_group("f =~ 0.3*x1 + x2 + x3 + x4; f ~ c(0.5, NA)*1", d,
    group.equal = c(scalar, "residuals"), group.partial = paste0("x", 2:4, "~1")),
  `mplus-cfa` = function(d, at) fit(c(loads("f1", "x", 1:7), loads("f2", "y", 1:4)), d, std.lv = TRUE, missing = "ml"),
  muthen = function(d, at) fit(c(loads("f1", "y", 1:5), loads("f2", "y", 6:10)), d, std.lv = TRUE),
  `brown-forsythe` = function(d, at) {  # each sample is a row
    samples <- apply(d, 1, na.omit, simplify = FALSE)
    group <- factor(rep(1:2, lengths(samples)))
    test <- function(change) oneway.test(unlist(lapply(samples, change)) ~ group, var.equal = TRUE)
    var.test(samples[[1]], samples[[2]])
    test(function(x) sapply(seq_along(x), function(i) length(x) * log(var(x)) - (length(x) - 1) * log(var(x[-i]))))
    for (trim in c(0, 0.1, 0.5)) test(function(x) abs(x - mean(x, trim)))
  },
  chen = function(d, at) for (equal in c("", "loadings"))
    indices(by_group(loads("f", "x", 1:at$items), d, group.equal = equal), "srmr"),
  rhemtulla = function(d, at) {
    model <- c(loads("f", "x", 1:(at$items / 2)), loads("h", "y", 1:(at$items / 2)))
    fit(model, d, std.lv = TRUE, ordered = TRUE, estimator = "ULSMV")
    standardizedSolution(fit(model, d, std.lv = TRUE, estimator = "MLMV"))
  },
  jorgensen = function(d, at) times(200 / 5, for (shuffle in 1:5) {
    d$group <- sample(d$group)
    indices(by_group(c(loads("f", "x", 1:4), loads("h", "x", 5:8)), d, std.lv = TRUE, se = "none"))
  }),
  foldnes = function(d, at) {  # one pair of fits serves the three tests
    fits <- lapply(c("", "loadings"), function(equal)
      by_group(loads("f", "x", 1:at$items), d, group.equal = equal, estimator = "MLM"))
    lavTestLRT(fits[[1]], fits[[2]])
    lavTestLRT(fits[[1]], fits[[2]], method = "satorra.2000")
  },
  `hu-bentler` = function(d, at) for (zero in c("", "f1 ~~ 0*f2", "f1 ~~ 0*f2 + 0*f3"))
    indices(fit(c(loads("f1", "x", 1:5), loads("f2", "x", 6:10), loads("f3", "x", 11:15), zero), d), "srmr"),
  bollen = function(d, at) for (omitted in 0:3) {
    crossed <- tail(c("f2 =~ y7", "f3 =~ y6", "f1 =~ y4"), 3 - omitted)
    fit(c("f1 =~ y2 + y1 + y3; f2 =~ y5 + y4 + y6; f3 =~ y8 + y7 + y9; f2 ~ f1; f3 ~ f2", crossed), d)
    times(2, two_stage(d, "y5", "y2", c("y1", "y3")))
  },
  kosanke = function(d, at) {
    x <- c(paste0("x", 1:3), paste0("y", 1:3))
    bounded <- c(sprintf("%s =~ lower(0.01)*%s", rep(c("f", "h"), each = 3), x),
                 sprintf("%s ~~ lower(0.01)*%s", x, x), "f ~~ lower(-0.99)*h + upper(0.99)*h")
    for (estimator in c("ML", "ULS")) fit(bounded, d, std.lv = TRUE, estimator = estimator)
    sam("f =~ x1 + x2 + x3; h =~ y1 + y2 + y3; f ~~ h", d, std.lv = TRUE)
  },
  halpin = function(d, at) {  # the first of the two stages: one fit, and one more for each item
    times(17, mirt::multipleGroup(d[paste0("x", 1:16)], 1, factor(d$group), verbose = FALSE,
      invariance = c("slopes", "intercepts", "free_means", "free_var")))
  },
  lai = function(d, at) {
    model <- loads("f", "x", 1:5)
    for (freed in list("", c("f=~x5", "x4~1", "x5~1")))
      by_group(model, d, std.lv = TRUE, group.equal = scalar, group.partial = freed)
    found <- lavInspect(by_group(model, d, std.lv = TRUE), "est")
    sirt::invariance.alignment(t(sapply(found, `[[`, "lambda")), t(sapply(found, `[[`, "nu")))
  }
)

# Packages are loaded, and lavaan's functions first called, before the clock starts.
package <- c(halpin = "mirt", lai = "sirt")[given[1]]
if (!is.na(package)) invisible(loadNamespace(package))
invisible(indices(by_group(loads("f", "x", 1:4), transform(HolzingerSwineford1939, group = school))))

conditions <- read.csv(file.path(given[2], "conditions.csv"))
seconds <- sapply(seq_len(nrow(conditions)), function(row) {
  d <- read.csv(file.path(given[2], paste0(row, ".csv")))
  skipped <<- 0; calls <- 0; began <- cpu()
  while (cpu() - began < 0.3) {
    suppressWarnings(studies[[given[1]]](d, conditions[row, , drop = FALSE]))
    calls <- calls + 1
  }
  (cpu() - began + skipped) / calls
})
cat("seconds=", mean(seconds), "\n", sep = "")
