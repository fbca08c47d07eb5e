"""Which strategy of `dif` holds its false-positive rate, and which finds the biased items?

With no biased item and 100 cases a group, the default must flag something in at most .075 of
samples. With two biased items and 300 cases, the table shows how often just those are flagged.
Usage: python scripts/checks/dif_strategies.py [REPLICATIONS [STRATEGY ...]]
"""

import sys
from tempfile import TemporaryDirectory

import simstudy
from simstudy.item_bias import Dif

MOST = 0.075
POPULATION = """
f =~ (0.7 - 0.3*(biased and group == 2 and i == 1))*x{i}  for i in 1:items
x{i} ~~ 0.5*x{i}  for i in 1:items
x2 ~ (0.4*(biased and group == 2))*1
f ~~ (1 + 0.3*(group == 2))*f
f ~ (-0.3*(group == 2))*1
"""
OPTIONS = {"normal": {}, "skewed": {"estimator": "mlr"}, "graded": {}, "binary": {}}


def rates(kind: str, replications: int, strategies: list[str]) -> "simstudy.Summary":
    population = {"groups": "k", "size": "100 + 200*biased", "model": POPULATION}
    if kind == "skewed":
        population["nonnormal"] = {"skewness": 2, "kurtosis": 7}
    elif kind != "normal":
        population["ordinal"] = {"thresholds": [-0.8, 0, 0.8] if kind == "graded" else [0]}
    options = {"use": "dif", "model": "f =~ x{1:items}"} | OPTIONS[kind]
    design = simstudy.Design(
        seed=1,
        replications=replications,
        factors={"biased": [0, 1], "items": [6, 12], "k": [2, 4]},
        exclude="biased and k > 2",
        population=population,
        methods={name: options | {"strategy": name} for name in strategies},
    )
    with TemporaryDirectory() as folder:
        return simstudy.run(design, folder, workers=1, progress=False)


def main(replications: str = "2000", *strategies: str) -> int:
    worst, default = 0.0, Dif.model_fields["strategy"].default
    for kind in OPTIONS:
        frame = rates(
            kind, int(replications), [*strategies] or ["score", "backward", "wald", "lr"]
        ).frame
        frame = frame[frame.estimand == frame.biased.map({0: "any_false_positive", 1: "exact"})]
        for column in "mean", "n_failed":
            table = frame.pivot(index=["estimand", "items", "k"], columns="method", values=column)
            print(f"\n{kind} data: {column}\n{table.round(3)}", flush=True)
        worst = max([worst, *frame["mean"][(frame.method == default) & (frame.biased == 0)]])
    print(f"\nThe default, {default}, flags something in at most {worst:.3f} of samples.")
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
