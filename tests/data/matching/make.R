# The Mantel-Haenszel test of a binary item in four groups. Run in this folder: Rscript make.R
set.seed(1)
counts <- array(rpois(4 * 5 * 2, 6), c(groups = 4, scores = 5, categories = 2))
statistic <- unname(mantelhaen.test(aperm(counts, c(1, 3, 2)))$statistic)
jsonlite::write_json(list(version = R.version.string, counts = counts, statistic = statistic),
  "expected.json", digits = 12, auto_unbox = TRUE)
