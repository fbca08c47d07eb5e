# Run a study of r_functions.R in SimDesign, or its functions in a bare loop.
# Usage: Rscript simdesign_functions.R FUNCTIONS.R STUDY CONDITIONS REPLICATIONS [bare]
arguments <- commandArgs(TRUE)
source(arguments[1])
generate <- get(paste0(arguments[2], "_generate"))
analyse <- get(paste0(arguments[2], "_analyse"))
conditions <- as.integer(arguments[3]); reps <- as.integer(arguments[4])
setwd(tempdir())

if (length(arguments) > 4) {
  for (i in seq_len(conditions * reps)) analyse(NULL, generate(list(mu = 1)))
} else {
  suppressPackageStartupMessages(library(SimDesign))
  summarise <- function(condition, results, fixed_objects) c(mean = mean(results[, "estimate"]))
  result <- runSimulation(createDesign(mu = seq_len(conditions)), reps, generate, analyse, summarise,
    verbose = FALSE, progress = FALSE)
  stopifnot(all(result$REPLICATIONS == reps))
}
