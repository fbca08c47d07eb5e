# Searches for biased items as loops in lavaan and mirt. Run it in this folder.
suppressPackageStartupMessages({library(lavaan); library(mirt)})
set.seed(1)
items <- paste0("x", 1:6)
model <- paste("f =~", paste(items, collapse = " + "))
both <- c("loadings", "intercepts")

# The marker's loading and the intercepts of items 3 and 5 differ. Errors are skewed.
draw <- function(g, n = 200) {
  loadings <- c(0.8, 0.7, 0.9, 0.6, 0.7, 0.8) - c(0.35, 0, 0, 0, 0, 0) * (g == 2)
  intercepts <- c(0, 0, 0.45 * (g > 1), 0, -0.35 * (g == 3), 0)
  errors <- matrix((rchisq(6 * n, 4) - 4) / 4, n)
  x <- outer(rnorm(n, 0.2 * (g - 1), 1 + 0.1 * g), loadings) + rep(intercepts, each = n) + errors
  data.frame(setNames(as.data.frame(round(x, 3)), items), group = letters[g])
}
three <- do.call(rbind, lapply(1:3, draw))
write.csv(three, "data.csv", row.names = FALSE, quote = FALSE)
three <- read.csv("data.csv")
two <- three[three$group != "c", ]
gaps <- two
gaps$x2[seq(1, 400, 5)] <- NA
gaps$x3[seq(2, 400, 7)] <- NA
graded <- two
graded[items] <- lapply(two[items], function(x) (x > -0.5) + (x > 0.6))

# Free the unit with the smallest score-test p, with Holm's adjustment or none, and refit.
backward <- function(data, units, holm, ...) {
  steps <- list()
  freed <- character()
  repeat {
    fit <- cfa(model, data, group = "group", group.equal = both, std.lv = TRUE,
               group.partial = as.character(unlist(units[freed])), ...)
    table <- parTable(fit)
    ties <- table[match(table$lhs[table$op == "=="], table$plabel), ]
    tests <- sapply(units[setdiff(names(units), freed)], function(parameters) {
      release <- which(paste0(ties$lhs, ties$op, ties$rhs) %in% parameters)
      unlist(lavTestScore(fit, release = release, univariate = FALSE)$test[c("X2", "df")])
    })
    p <- pchisq(tests["X2", ], tests["df", ], lower.tail = FALSE)
    steps[[length(steps) + 1]] <- as.list(tests["X2", ])
    if (min(p) * (if (holm) length(p) else 1) >= 0.05) break
    freed <- c(freed, names(which.min(p)))
  }
  list(freed = I(freed), statistics = steps, after = after(fit))
}
after <- function(fit) {
  rows <- parameterEstimates(fit)
  rows <- rows[rows$group == 2 & rows$op == "~1" & rows$lhs == "f", ]
  list(mean = rows$est, se = rows$se)
}
of_items <- function(names) sapply(names, function(x) paste0(c("f=~", ""), x, c("", "~1")), simplify = FALSE)
singly <- as.list(setNames(unlist(of_items(items)), unlist(of_items(items))))

# Each item against the anchors x2 and x4, with the rest free. x2 is the marker.
anchored <- "f =~ x2 + x1 + x3 + x4 + x5 + x6"
tested <- c("x1", "x3", "x5", "x6")
against_anchors <- function(data, of, equal, ...) {
  fit <- function(free) cfa(anchored, data, group = "group", group.equal = equal,
                            group.partial = unlist(of(free)), ...)
  larger <- fit(tested)
  table <- parTable(larger)
  sapply(tested, simplify = FALSE, function(x) {
    rows <- table[paste0(table$lhs, table$op, table$rhs) %in% of(x)[[1]], ]
    ties <- paste(rows$plabel[rows$group > 1], "==", rows$plabel[rows$group == 1])
    lr <- lavTestLRT(larger, fit(setdiff(tested, x)), method = "satorra.2000", A.method = "exact")
    list(wald = lavTestWald(larger, paste(ties, collapse = "\n"))$stat, lr = lr[2, "Chisq diff"])
  })
}
of_graded <- function(names) sapply(names, function(x) c(paste0("f=~", x), paste0(x, "|t", 1:2)), simplify = FALSE)

irt <- function(equal) {
  extract.mirt(multipleGroup(graded[items], 1, graded$group, verbose = FALSE, TOL = 1e-6,
                             invariance = c(equal, "free_means", "free_var")), "logLik")
}
free_baseline <- irt(c("x2", "x4"))
mlr <- cfa(model, two, group = "group", group.equal = both, std.lv = TRUE, estimator = "MLR",
           group.partial = unlist(of_items(c("x1", "x3"))))

expected <- list(
  versions = list(lavaan = format(packageVersion("lavaan")), mirt = format(packageVersion("mirt"))),
  backward = list(
    two = backward(two, of_items(items), TRUE),
    three = backward(three, of_items(items), TRUE),
    singly = backward(two, singly, FALSE),
    fiml = backward(gaps, of_items(items), TRUE, missing = "fiml", information = "expected")
  ),
  mlr = after(mlr),
  anchors = list(
    ml = against_anchors(three, of_items, both),
    mlm = against_anchors(two, of_items, both, estimator = "MLM"),
    wlsmv = against_anchors(graded, of_graded, c(both, "thresholds", "residuals"),
                            ordered = items, parameterization = "theta"),
    mml = sapply(tested, simplify = FALSE, function(x) list(lr = 2 * (free_baseline - irt(c("x2", "x4", x)))))
  )
)
jsonlite::write_json(expected, "expected.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)
