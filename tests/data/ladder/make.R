# Writes data.csv and expected.json: Wu and Estabrook's ladder by semTools, and MI&PI by lavaan.
# Usage, from this folder: Rscript make.R
suppressMessages({ library(lavaan); library(semTools); library(jsonlite) })
set.seed(1)
G <- rep(c("a", "b"), c(450, 350)); n <- length(G); b <- G == "b"
z <- rbinom(n, 1, 0.5)
f <- rnorm(n, 0.3 * z - 0.4 * b, 1 + 0.2 * b); h <- 0.5 * f + rnorm(n)
item <- function(latent, cuts) findInterval(latent + rnorm(n, 0, 0.8), cuts) + 1
data <- data.frame(G, z, y = round(0.5 * f + 0.3 * z + rnorm(n), 3))
for (j in 1:4) {
  data[[paste0("p", j)]] <- item(f + 0.4 * b * (j == 4), c(-1.2, -0.3, 0.4, 1.1) + 0.1 * j)
  data[[paste0("r", j)]] <- item(0.9 * h, c(-0.6, 0.5) - 0.1 * j)
  data[[paste0("b", j)]] <- item(1.1 * h, 0.7 * j - 1.7)
}
write.csv(data, "data.csv", row.names = FALSE, quote = FALSE)

steps <- list(configural = "", thresholds = "thresholds", metric = c("thresholds", "loadings"),
  scalar = c("thresholds", "loadings", "intercepts"), strict = c("thresholds", "loadings", "intercepts", "residuals"))
ladder <- function(model, used) {
  ordered <- lavNames(lavaanify(model), "ov")
  fits <- lapply(steps[used], function(equal) measEq.syntax(model, data = data, ordered = ordered, group = "G",
    parameterization = "theta", ID.fac = "std.lv", ID.cat = "Wu.Estabrook.2016", group.equal = equal, return.fit = TRUE))
  tests <- do.call(lavTestLRT, c(unname(fits), list(model.names = used)))
  list(model = model, steps = used, chisq = sapply(fits, fitMeasures, "chisq.scaled"), df = tests$Df,
    difference = tests[["Chisq diff"]][-1])
}
ladders <- list(
  ladder("f =~ p1 + p2 + p3 + p4", names(steps)),
  ladder("h =~ r1 + r2 + r3 + r4", c("configural", "metric", "scalar", "strict")),
  ladder("h =~ b1 + b2 + b3 + b4", c("configural", "scalar", "strict")))

data$z <- data$z - mean(data$z[!b])
mipi <- sem("xi =~ p1 + p2 + p3 + p4; p4 ~ c(0, NA)*1 + c(zero, d_tau_p4)*1; xi ~ z
  y ~ c(a1, a2)*1 + c(b1, b2)*xi + z; d_beta0 := a2 - a1; d_beta1 := b2 - b1", data, group = "G",
  ordered = paste0("p", 1:4), parameterization = "theta", group.equal = c("thresholds", "loadings", "intercepts"))
rows <- subset(parameterEstimates(mipi), startsWith(label, "d_"))
write_json(list(lavaan = format(packageVersion("lavaan")), semTools = format(packageVersion("semTools")),
  ladders = ladders, mipi = list(names = rows$label, estimate = rows$est, se = rows$se)),
  "expected.json", auto_unbox = TRUE, digits = 8)
