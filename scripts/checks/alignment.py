"""How often alignment flags an unbiased item, and how well it estimates the latent moments.

With no biased item it must flag something in at most .075 of samples. With bias, every fourth
group has another loading of x1 and every fourth another intercept of x2.
Usage: python scripts/checks/alignment.py [REPLICATIONS]
"""

import sys
from tempfile import TemporaryDirectory

import pandas as pd

import simstudy

MOST = 0.075
POPULATION = """
f =~ (0.7 - 0.3*(biased and group - 4*floor(group/4) == 2 and i == 1))*x{i}  for i in 1:6
x{i} ~~ 0.5*x{i}  for i in 1:6
x2 ~ (0.4*(biased and group - 4*floor(group/4) == 3 - (k == 2)))*1
f ~~ (1 + 0.3*(group == 2*floor(group/2)))*f
f ~ (-0.3*(group - 1 - 3*floor((group - 1)/3)))*1
"""
CUTS = {"normal": [], "graded": [-0.8, 0, 0.8], "binary": [0]}


def summary(kind: str, replications: int) -> pd.DataFrame:
    population = {"groups": "k", "size": "n", "model": POPULATION}
    options = {"model": "f =~ x{1:6}", "std_lv": True, "estimands": ["f~1.g2", "f~~f.g2"]}
    methods = {"alignment": options | {"use": "dif", "strategy": "alignment"}}
    if CUTS[kind]:
        population["ordinal"] = {"thresholds": CUTS[kind]}
        for name in "mh", "logistic":
            methods[name] = {"use": "dif", "model": options["model"], "strategy": name}
    design = simstudy.Design(
        seed=1,
        replications=replications,
        factors={"biased": [0, 1], "k": [2, 8, 30], "n": [100, 500]},
        exclude="biased and n == 100",
        population=population,
        methods=methods,
    )
    with TemporaryDirectory() as folder:
        return simstudy.run(design, folder, workers=1, progress=False).frame


def main(replications: str = "1000") -> int:
    worst = 0.0
    for kind in CUTS:
        frame = summary(kind, int(replications)).set_index(["method", "biased", "k", "n"])
        by = dict(list(frame.groupby("estimand")))
        table = pd.DataFrame({name: by[name]["mean"] for name in ("any_false_positive", "exact")})
        table["failed"] = by["exact"].n_failed
        for name in "f~1.g2", "f~~f.g2":
            table[[f"bias {name}", f"coverage {name}"]] = by[name][["bias", "coverage"]]
        print(f"\n{kind} items\n{table.sort_index().round(3).to_string()}", flush=True)
        worst = max(worst, table.sort_index().any_false_positive["alignment", 0].max())
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
