# Three correlated synthetic markers, and what pROC makes of them. Run in this folder.
library(pROC)

set.seed(1)
n <- 240 # enough in each class and group that the default test of two areas is DeLong's
status <- rbinom(n, 1, 0.4)
gender <- rbinom(n, 1, 0.45)
common <- rnorm(n)
latent <- function(effect) effect * status + 0.6 * common + 0.8 * rnorm(n)
write.csv(
  data.frame(
    status, gender,
    skewed = round(exp(latent(1.1)), 4),
    rounded = round(latent(0.7), 1), # many ties
    grade = findInterval(latent(1.4), c(-0.5, 0.3, 1, 1.8)) + 1
  ),
  "data.csv", row.names = FALSE
)

data <- read.csv("data.csv")
curve <- function(marker, rows = data) roc(rows$status, rows[[marker]], levels = 0:1, direction = "<")
partial <- function(r, ...) as.numeric(auc(r, ...))

# Every best cut-off. pROC's own "best" can lose one of an exact tie to rounding.
youden <- function(r) {
  all <- coords(r, "all", ret = c("threshold", "sensitivity", "specificity"))
  gain <- all$sensitivity + all$specificity
  data.frame(all[gain > max(gain) - 1e-12, ], row.names = NULL)
}

one <- function(marker) {
  r <- curve(marker)
  list(
    auc = as.numeric(auc(r)),
    se = sqrt(var(r, method = "delong")),
    ci95 = as.numeric(ci.auc(r, method = "delong"))[c(1, 3)],
    pauc_fpr_0_to_0.2 = partial(r, partial.auc = c(1, 0.8)),
    pauc_fpr_0_to_0.2_mcclish = partial(r, partial.auc = c(1, 0.8), partial.auc.correct = TRUE),
    pauc_tpr_0.9_to_1 = partial(r, partial.auc = c(1, 0.9), partial.auc.focus = "sensitivity"),
    youden = youden(r)
  )
}

paired <- function(pair) {
  test <- roc.test(curve(pair[1]), curve(pair[2]), method = "delong", paired = TRUE)
  list(
    first = pair[1], second = pair[2], difference = unname(test$estimate[1] - test$estimate[2]),
    z = unname(test$statistic), p = test$p.value, ci95 = as.numeric(test$conf.int)
  )
}

# pROC refers the unpaired statistic to t; simstudy refers it to the normal distribution.
groups <- lapply(split(data, data$gender), curve, marker = "skewed")
test <- roc.test(groups[[1]], groups[[2]], method = "delong", paired = FALSE)
z <- unname(test$statistic)

markers <- c("skewed", "rounded", "grade")
jsonlite::write_json(
  list(
    tool = sprintf("pROC %s, R %s", packageVersion("pROC"), getRversion()),
    empirical = list(markers = sapply(markers, one, simplify = FALSE)),
    delong_paired = combn(markers, 2, paired, simplify = FALSE),
    delong_unpaired = list(
      marker = "skewed", auc = unname(test$estimate), statistic = z, p_normal = 2 * pnorm(-abs(z))
    )
  ),
  "expected.json", auto_unbox = TRUE, digits = 12, pretty = TRUE
)
