# Writes data.csv and expected.json. Run it in this folder: Rscript reference.R
suppressMessages(library(lavaan))
set.seed(2027)

sizes <- c(a = 330, b = 220, c = 270)
n <- sum(sizes)
G <- rep(names(sizes), sizes)
x1 <- rnorm(n, 2, 1.5)
x2 <- rbinom(n, 1, 0.4)
f <- 0.2 * (x1 - 2) + 0.3 * (x2 - 0.4) + rnorm(n) * c(a = 0.9, b = 1.1, c = 0.8)[G] +
  c(a = 0, b = 0.4, c = -0.3)[G]
h <- 0.5 * f + rnorm(n, sd = 0.85)
item <- function(latent, loading, cuts, shift = 0) {
  1 + findInterval(loading * latent + shift + rnorm(n, sd = sqrt(1 - loading^2)), cuts)
}
d <- data.frame(
  p1 = item(f, 0.8, c(-1.2, -0.4, 0.4, 1.2)), p2 = item(f, 0.7, c(-0.8, 0, 0.9)),
  p3 = item(f, 0.6, c(-1, -0.2, 0.5, 1.3), 0.3 * (G == "b")), p4 = item(f, 0.75, c(-0.5, 0.6)),
  p5 = item(h, 0.8, c(-1, 0, 1)), p6 = item(h, 0.65, c(-0.6, 0.3, 1.1), 0.3 * x2),
  p7 = item(h, -0.7, c(-1.3, -0.8, -0.3, 0.2, 0.7, 1.3)),
  b1 = item(f, 0.8, 0), b2 = item(f, 0.7, -0.6), b3 = item(f, 0.6, 0.5), b4 = item(f, 0.75, 0.9),
  b5 = item(h, 0.7, -0.3), b6 = item(h, 0.8, 0.2),
  rare1 = item(f, 0.85, 1.7), rare2 = item(f, 0.85, -1.5),
  t1 = item(h, 0.998, c(-1, 0, 1)), t2 = item(h, 0.997, c(-0.95, 0.05, 0.95)),
  t3 = item(h, 0.98, c(-0.9, 0.1, 1.1)),
  c1 = 10 + 2 * f + 2 * rexp(n), c2 = f + rnorm(n), c3 = 3 + 0.8 * f + runif(n, -1.5, 1.5),
  c4 = 0.7 * f + 0.2 * h + rnorm(n), y = 50 + 3 * f + 2 * (G == "b") + rnorm(n, sd = 4),
  x1 = x1, x2 = x2
)
for (name in c("p1", "p2", "p4", "b1", "c2", "x1")) {
  d[[paste0(name, "m")]] <- replace(d[[name]], runif(n) < 0.15, NA)
}
d[c(5, 400), c("p1m", "p2m", "p4m", "b1m", "c2m")] <- NA
d$p8 <- replace(item(h, 0.95, c(-1.4, -0.5, 0.5, 1.4)), 1:6, 1)  # six careless respondents
d$p9 <- replace(item(h, 0.95, c(-1.4, -0.5, 0.5, 1.4)), 1:6, 5)
write.csv(cbind(round(d, 3), G), "data.csv", row.names = FALSE, quote = FALSE, na = "")
d <- read.csv("data.csv")

one <- "f =~ p1 + p2 + p3 + p4"
two <- "f =~ p1 + p2 + p3 + p4\nh =~ p5 + p6 + p7"
binary <- "f =~ b1 + b2 + b3 + b4 + b5"
mixed <- "f =~ p1 + p2 + b1 + c1 + c2"
mimic <- "f =~ p1 + p2 + p4 + b1\nh =~ p5 + p6 + b6\nf + h ~ x1 + x2\np6 ~ x2"
gaps <- "f =~ p1m + p2m + p4m + b1m"
scores <- "f =~ c1 + c2 + c3 + c4 + y"
chain <- "p1 ~ x1 + x2\nb1 ~ p1\np5 ~ b1 + p1\ny ~ p5 + x1"
both <- c("thresholds", "loadings")

case <- function(model, ..., rows = n, rival = NULL) {
  list(model = model, options = list(...), rows = rows, rival = rival)
}
groups <- function(model, ...) case(model, group = "G", ...)
cases <- list(
  polytomous = case(two),
  polytomous_theta = case(two, parameterization = "theta"),
  polytomous_std_lv = case(two, std.lv = TRUE, rival = list(model = paste0(two, "\np1 ~~ p2\nf =~ p6"))),
  binary = case(binary),
  binary_theta = case(binary, parameterization = "theta", std.lv = TRUE),
  small_sample = case(two, rows = 90),
  few_cases = case(paste(two, "+ b5 + b6\nf =~ b1 + b2 + b3 + b4"), rows = 50),
  empty_cell = case("f =~ b1 + b2 + b3 + rare1 + rare2", rows = 330),
  high_correlations = case("h =~ t1 + t2 + t3 + p5"),
  outliers = case("h =~ p5 + p6 + p8 + p9"),
  second_order = case("f =~ p1 + p2 + p3\nk =~ b1 + b2 + b3\nh =~ p5 + p6 + p7\ng =~ f + h + k"),
  labels = case("f =~ p1 + a*p2 + a*p3 + b*p4\np2 | t*t1 + 0*t2\np3 | t*t1\nratio := a / b"),
  saturated = case("f =~ p1 + p2 + b1"),
  ulsmv = case(two, estimator = "ULSMV", rival = list(model = paste0(two, "\np1 ~~ p2\nf =~ p6"))),
  ulsmv_theta = case(binary, estimator = "ULSMV", parameterization = "theta"),
  wls = case(two, estimator = "WLS", rival = list(model = paste0(two, "\np1 ~~ p2"))),
  dwls = case(two, estimator = "DWLS", rival = list(model = paste0(two, "\np1 ~~ p2"))),
  uls = case(two, estimator = "ULS"),
  mixed = case(mixed),
  mixed_theta = case(mixed, parameterization = "theta"),
  mixed_wls = case(mixed, estimator = "WLS"),
  mixed_ulsmv = case(mixed, estimator = "ULSMV"),
  covariates = case(mimic, rival = list(model = paste0(mimic, "\np2 ~ x1\nb1 ~ x2"))),
  covariates_theta = case(mimic, parameterization = "theta"),
  covariates_mixed = case(paste0(mixed, "\nf ~ x1\ny ~ f + x2")),
  covariates_wls = case(paste0(one, "\nf ~ x1"), estimator = "WLS"),
  probit = case("b1 + p5 ~ x1 + x2"),
  mediators_theta = case(chain, parameterization = "theta"),
  listwise = case(gaps),
  pairwise = case(gaps, missing = "pairwise"),
  pairwise_mixed = case(paste(gaps, "+ c2m + c1"), missing = "pairwise"),
  pairwise_covariates = case(paste(gaps, "+ c2m\nf ~ x1m"), missing = "pairwise"),
  pairwise_groups = groups(gaps, missing = "pairwise", group.equal = both),
  configural = groups(two, rival = list(group.equal = both)),
  configural_theta = groups(one, parameterization = "theta", rival = list(group.equal = both)),
  small_group = groups(
    paste(binary, "+ b6 + p2 + p4 + p5 + p6"), rows = 610, group.equal = c(both, "intercepts"),
    rival = list(group.equal = c(both, "intercepts", "means"))
  ),
  loadings = groups(two, group.equal = "loadings"),
  thresholds = groups(two, group.equal = "thresholds", rival = list(group.equal = both)),
  metric = groups(two, group.equal = both, rival = list(group.equal = c(both, "intercepts"))),
  scalar = groups(two, group.equal = c(both, "intercepts")),
  scalar_std_lv = groups(one, std.lv = TRUE, group.equal = c(both, "intercepts")),
  strict_theta = groups(
    two, parameterization = "theta", group.equal = c(both, "intercepts", "residuals"),
    rival = list(group.equal = c(both, "intercepts"))
  ),
  structural = groups(two, group.equal = c(both, "intercepts", "means", "lv.variances", "lv.covariances")),
  residual_covariances = groups(paste0(two, "\np2 ~~ p6"), group.equal = c(both, "residual.covariances")),
  partial = groups(two, group.equal = c(both, "intercepts"), group.partial = c("p3|t1", "p3|t2", "f=~p2", "p6~1")),
  binary_groups = groups(binary, group.equal = c(both, "intercepts")),
  binary_groups_theta = groups(binary, parameterization = "theta", group.equal = c(both, "intercepts")),
  criterion = groups(
    paste0(one, "\ny ~ f"), group.equal = c(both, "intercepts"), group.partial = "y~1",
    rival = list(group.equal = c(both, "intercepts", "regressions"))
  ),
  covariates_groups = groups(paste0(one, "\nf ~ x1 + x2"), group.equal = c(both, "regressions")),
  groups_ulsmv = groups(one, estimator = "ULSMV", group.equal = both, rival = list(group.equal = c(both, "intercepts"))),
  groups_wls = groups(one, estimator = "WLS", group.equal = both),
  constrained = case("f =~ NA*p1 + a*p1 + b*p2 + c*p3 + d*p4\na + b + c + d == 4\nb == 1.2*c"),
  constrained_rival = case(
    "f =~ p1 + b*p2 + c*p3 + d*p4 + b1\nb == c + 0.1\nd^2 == c",
    rival = list(model = "f =~ p1 + b*p2 + c*p3 + d*p4 + b1\nb == c + 0.1")
  ),
  continuous_gls = case(scores, estimator = "GLS", rival = list(model = paste0(scores, "\nc1 ~~ c2"))),
  continuous_wls = case(scores, estimator = "WLS"),
  continuous_uls = case(scores, estimator = "ULS", rival = list(model = paste0(scores, "\nc1 ~~ c2"))),
  continuous_dwls = case(scores, estimator = "DWLS"),
  continuous_wlsmv = case(paste0(scores, "\nf ~ x1 + x2"), estimator = "WLSMV"),
  continuous_ulsmv = case(scores, estimator = "ULSMV", meanstructure = TRUE),
  continuous_groups_gls = groups(paste0(scores, "\nf ~ x1"), estimator = "GLS", group.equal = c("loadings", "intercepts")),
  continuous_groups_wls = groups(scores, estimator = "WLS", group.equal = c("loadings", "intercepts")),
  continuous_groups_uls = groups(scores, estimator = "ULS", group.equal = c("loadings", "intercepts")),
  continuous_groups_wlsmv = groups(scores, estimator = "WLSMV", group.equal = "loadings",
                                   rival = list(group.equal = c("loadings", "intercepts")))
)

ordered_in <- function(model) {
  grep("^(p|b|t|rare)[0-9]m?$", lavNames(lavaanify(model), "ov.nox"), value = TRUE)
}

fit_case <- function(model, options, rows) {
  ordered <- ordered_in(model)
  arguments <- list(model = model, data = d[seq_len(rows), ], ordered = if (length(ordered)) ordered else FALSE)
  # lavaan would otherwise choose another marker for a factor that has a reversed item.
  suppressWarnings(do.call(sem, c(arguments, options, bad.marker.crit = 0)))
}

indices <- function(fit) {
  all <- unclass(fitMeasures(fit, fm_args = list(robust = FALSE)))
  names <- c(cfi = "cfi", tli = "tli", rmsea = "rmsea", rmsea_lower = "rmsea.ci.lower",
             rmsea_upper = "rmsea.ci.upper", srmr = "srmr", npar = "npar")
  scaled <- paste0(names, ".scaled")
  setNames(as.list(all[ifelse(scaled %in% names(all), scaled, names)]), names(names))
}

described <- function(name) {
  x <- cases[[name]]
  fit <- fit_case(x$model, x$options, x$rows)
  stopifnot(lavInspect(fit, "converged"))
  rows <- parTable(fit)
  rows <- rows[rows$free > 0 | rows$op == ":=", c("lhs", "op", "rhs", "group", "est", "se")]
  test <- tail(fit@test, 1)[[1]]
  found <- c(x, list(
    name = name, ordered = I(ordered_in(x$model)), parameters = rows, indices = indices(fit),
    test = list(statistic = test$stat, df = test$df, p = test$pvalue)
  ))
  if (!is.null(x$rival)) {
    options <- modifyList(x$options, x$rival[names(x$rival) != "model"])
    other <- fit_case(if (is.null(x$rival$model)) x$model else x$rival$model, options, x$rows)
    # By default lavaan subtracts plain statistics, even where each model's test is Browne's.
    type <- if (test$test == "browne.residual.nt") test$test else "Chisq"
    table <- suppressWarnings(lavTestLRT(fit, other, type = type))
    found$difference <- list(statistic = table[2, "Chisq diff"], df = table[2, "Df diff"],
                             cfi = indices(other)$cfi)
  }
  found
}

jsonlite::write_json(
  list(lavaan = as.character(packageVersion("lavaan")), fits = lapply(names(cases), described)), "expected.json",
  auto_unbox = TRUE, digits = I(8), dataframe = "values", null = "null", na = "null"
)
