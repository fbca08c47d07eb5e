"""Fit the models on lavaan's help pages as they are written there, and compare the estimates.

It needs Rscript with lavaan. Multilevel and exploratory models are left out, as are the estimators
that simstudy lacks: pairwise ML, the Wishart likelihood, and lavaan's IV with equalities.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy


def refitted(example, rows):
    given = example["options"]
    options = {"std_lv": given["std.lv"], "meanstructure": given["meanstructure"]}
    options["defaults"] = {"cfa": "sem"}.get(given["model.type"], given["model.type"])
    options["orthogonal"] = given["orthogonal"]
    if options["defaults"] == "lavaan" and given["auto.var"]:
        options["defaults"] = "sem"  # lavaan() with the switches that sem() sets
    if given["estimator.orig"] == "IV":
        options["method"] = "2sls"
    else:
        options["estimator"] = given["estimator.orig"]
    if rows[".group"].nunique() > 1:
        options |= {"group": ".group", "equal": given["group.equal"] or ()}
        options["partial"] = given["group.partial"] or ()
    if example["ordered"]:
        options |= {"ordered": example["ordered"], "parameterization": given["parameterization"]}
    if given["missing"] != "listwise":
        options["missing"] = {"ml": "fiml"}.get(given["missing"], given["missing"])
    found = simstudy.fit(rows, example["model"], **options).parameters
    return found.estimate[found.free]


def main():
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).resolve().with_suffix(".R")
        subprocess.run(["Rscript", script, folder], check=True, cwd=folder, capture_output=True)
        examples = json.loads(Path(folder, "fits.json").read_text())
        for i, example in enumerate(examples):
            try:
                ours = refitted(example, pd.read_csv(Path(folder, f"{i}.csv")))
            except simstudy.InputError as error:
                print(f"{example['page']}: {error}")
                worst = np.inf
                continue
            theirs = pd.Series(example["estimate"], example["names"])
            se = pd.Series(example["se"], example["names"], float).replace(0, np.nan).fillna(0.1)
            if (gap := (abs(ours - theirs) / se).max()) > 0.01:
                print(f"{example['page']}: {gap:.3f} standard errors apart")
            worst = max(worst, gap)
    print(f"{len(examples)} fits; the largest gap is {worst:.4f} standard errors")
    return int(worst > 0.01)


if __name__ == "__main__":
    sys.exit(main())
