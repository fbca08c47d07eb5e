"""One data set of each kind, beside the nearest that lavaan's simulateData draws."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.harness import Row, cpu_seconds, r_peer
from simstudy.core.interfaces import Generator
from simstudy.core.streams import Streams
from simstudy.sem.population import SemPopulation

N, BATCH = 500, 100
ITEMS = [f"x{i}" for i in range(1, 11)]
FACTOR = f"f =~ 0.7*x{{1:{len(ITEMS)}}}\n"
FIVE = FACTOR + f"{' + '.join(ITEMS)} | -1.5*t1 + -0.5*t2 + 0.5*t3 + 1.5*t4"
BINARY = FACTOR + f"{' + '.join(ITEMS)} | 0.5*t1"
SHAPED = {"skewness": 2, "kurtosis": 7}
DROPOUT = {"waves": list(zip(ITEMS[::2], ITEMS[1::2], strict=True)), "rate": 0.1, "strength": 0.5}

PEERS = {
    "normal": "normal",
    "shaped": "Vale-Maurelli",
    "five": "five-point",
    "shaped_five": "Vale-Maurelli, five-point",
    "binary": "binary",
}
# Each kind's model and rules, and its peer.
KINDS: dict[str, tuple[str, dict[str, Any], str]] = {
    "Normal rows": (FACTOR, {}, "normal"),
    "Model error, rows": (FACTOR, {"misfit": {"rmsea": 0.05}}, "normal"),
    "A binary covariate": (FACTOR + "f ~ 0.5*z", {"discrete": {"variables": "z"}}, "normal"),
    "Dropout over five waves": (FACTOR, {"missing": DROPOUT}, "normal"),
    "Vale-Maurelli": (FACTOR, {"nonnormal": SHAPED}, "shaped"),
    "Independent generators": (FACTOR, {"nonnormal": SHAPED | {"independent": True}}, "shaped"),
    "Multivariate t": (FACTOR, {"nonnormal": {"df": 5}}, "shaped"),
    "Normal copula": (FACTOR, {"nonnormal": {"margin": "rchisq(3)"}}, "shaped"),
    "t copula": (FACTOR, {"nonnormal": {"margin": "rchisq(3)", "df": 5}}, "shaped"),
    "Five-point items": (FIVE, {}, "five"),
    "Vale-Maurelli, five-point": (FIVE, {"nonnormal": SHAPED}, "shaped_five"),
    "Logistic items": (BINARY, {"ordinal": {"link": "logit"}}, "binary"),
    "With guessing": (BINARY, {"ordinal": {"link": "logit", "guessing": 0.2}}, "binary"),
}


def _rows(generator: Generator) -> None:
    generator.draw(Streams(1), range(BATCH)).rows(generator.variables)


def measure() -> Iterator[Row]:
    lavaan = r_peer("lavaan_generators.R", 50, N, len(ITEMS))
    for kind, (model, rules, peer) in KINDS.items():
        generator = SemPopulation(model=model, size=N, standardized=True, **rules).at({})
        seconds = cpu_seconds(partial(_rows, generator)) / BATCH
        yield Row(kind, seconds, f"simulateData, {PEERS[peer]}", lavaan[peer], 100)
