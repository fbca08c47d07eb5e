"""What the tests of R functions share."""

import os
import shutil

import pytest

# `.ci/run` sets SIMSTUDY_RSCRIPT, so there a missing R fails these tests.
needs_r = pytest.mark.skipif(
    not (os.environ.get("SIMSTUDY_RSCRIPT") or shutil.which("Rscript")),
    reason="R is not installed; scripts/setup-r installs it",
)

FILES = {
    "study.toml": """
seed = 1
replications = 200
factors.n = [10, 20]
population.use = "mine.R:generate"
methods.m.use = "mine.R:analyse"
""",
    "mine.R": 'source("helpers.R"); generate <- function(n) rnorm(n)',
    "helpers.R": "analyse <- function(x) c(estimate = mean(sample(x, 5)), se = sd(x))",
}


def r_study_file(folder):
    """Write a small study, whose generator and method both draw random numbers in R."""
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder / "study.toml"
