"""Set the memory that is foreseen for large jobs beside the peak that they take. Linux only.

Exits with 1 if an estimate exceeds its peak, since a job that fits might then be refused.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import simstudy
from simstudy.core import memory


def factor_model(n, p, groups=1, rules=None, replications=1, **method):
    items = [f"x{i}" for i in range(p)]
    lines = [f"f =~ 0.8*{x}; {x} ~~ 0.5*{x}" for x in items]
    population = {"model": "\n".join(["f ~~ 1*f", *lines]), **(rules or {})}
    population["groups"] = {f"g{g}": n for g in range(groups)}
    analysis = {"model": "f =~ " + " + ".join(items), "estimands": "f=~x1"}
    fields = {"population": population, "analysis": analysis, "methods": {"ml": method}}
    return simstudy.Design(seed=1, replications=replications, **fields)


def roc(n, **method):
    population = {"use": "binormal", "size": n, "scores": {"s": {"a": 1, "b": 1}}}
    method = {"use": "roc", "method": "binormal", "score": "s", **method}
    return simstudy.Design(seed=1, replications=1, population=population, methods={"roc": method})


def regression(sizes, replications):
    model = "y ~ 0.3*x + 0.1*z; y ~~ 1*y; x ~~ 1*x; z ~~ 1*z"
    return simstudy.Design(
        seed=1,
        replications=replications,
        factors={"n": list(range(100, 100 + sizes))},
        population={"size": "n", "model": model},
        analysis={"model": "y ~ x + z", "estimands": ["y~x", "y~z"]},
        methods={"ols": {}},
    )


SKEW = {"nonnormal": {"variables": "x1", "skewness": 1, "kurtosis": 2}}
HOLES = {"missing": {"variables": [f"x{i}" for i in range(16)], "rate": 0.4}}
FEW_HOLES = {"missing": {"variables": "x1", "rate": 0.1}}
DESIGNS = {
    "5 million rows of 10 variables, MLM": lambda: factor_model(5_000_000, 10, estimator="mlm"),
    "The same, skewed, ML": lambda: factor_model(5_000_000, 10, rules=SKEW),
    "The same, complete, FIML": lambda: factor_model(5_000_000, 10, missing="fiml"),
    "10 million people, binormal ROC": lambda: roc(10_000_000),
    "100 variables in 20 groups, ML": lambda: factor_model(300, 100, 20),
    "70 variables, incomplete, MLR with FIML": lambda: factor_model(
        300, 70, rules=FEW_HOLES, estimator="mlr", missing="fiml"
    ),
    "30 variables in 200 groups, ML": lambda: factor_model(300, 30, 200),
    "10 variables in 150 groups, MLR": lambda: factor_model(300, 10, 150, estimator="mlr"),
    "40 variables, 20,000 incomplete rows, FIML": lambda: factor_model(
        20_000, 40, rules=HOLES, missing="fiml"
    ),
    "A sampler with 2 million draws": lambda: roc(100, bayes=True, draws=2_000_000),
    "5 million replications of 2 estimands": lambda: regression(1, 5_000_000),
    "50,000 conditions": lambda: regression(50_000, 2),
}
FILE = "A CSV file of 2 million rows and 10 columns"


def measure(name, folder):
    """Print the largest estimate, and this process's peak."""
    with mock.patch.object(memory, "require", wraps=memory.require) as require:
        if name == FILE:
            simstudy.fit(folder / "data.csv", "a ~ b")
        else:
            simstudy.run(DESIGNS[name](), folder / "out", workers=1, progress=False)
    foreseen = max(call.args[0] for call in require.call_args_list) + memory.PROCESS_BYTES
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(f"| {name} | {foreseen / 1e6:,.0f} | {peak / 1e6:,.0f} |")
    return foreseen <= peak


def main():
    print("| Job | Foreseen, MB | Peak, MB |\n|---|---|---|", flush=True)
    statuses = []
    for name in [*DESIGNS, FILE]:
        with tempfile.TemporaryDirectory() as folder:
            if name == FILE:
                values = np.random.default_rng(1).normal(size=(2_000_000, 10)).round(3)
                pd.DataFrame(values, columns=[*"abcdefghij"]).to_csv(f"{folder}/data.csv")
            statuses.append(subprocess.run([sys.executable, __file__, name, folder]).returncode)
    return not any(statuses)


if __name__ == "__main__":
    passed = measure(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
    sys.exit(0 if passed else 1)
