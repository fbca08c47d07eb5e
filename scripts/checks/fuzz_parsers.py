"""Any expression, model or design gives a result or an InputError, in bounded time and memory.

python scripts/checks/fuzz_parsers.py [SECONDS] [SEED]
"""

import random
import re
import resource
import sys
import time
import traceback
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from simstudy import InputError, load_design
from simstudy.core.expansion import expand_list
from simstudy.core.expressions import number
from simstudy.core.model_expansion import expand_model
from simstudy.design.estimands import estimands_at
from simstudy.design.files import SHIPPED
from simstudy.sem.defaults import parameter_table
from simstudy.sem.population.model import population_model

MOST_SECONDS, MOST_BYTES = 5, 4 << 30
ODD = [
    *"()*+-^,;#~\n'\"0",
    "=~",
    "~~",
    ":=",
    "c(",
    "NA",
    "1e308",
    "1e-308",
    "-1",
    "é",
    "[]",
    "{}",
    "nan",
    *"{}:",
    "{1:9999}",
    "{a}",
    " for i in 1:9999",
    " if ",
    "group",
]
VARYING = '''
seed = 1
replications = 10
[factors]
items = [4, 6]
k = [2, 3]
[population]
groups = "k"
size = "100*group"
model = """
f =~ (l{i} - 0.1*(group > 1 and i > items - 2))*x{i}  for i in 1:items
x{i} ~~ 0.5*x{i}  for i in 1:items if i > 0
f ~~ 1*f; f ~ shift{group}*1
"""
random = { "l{1:items}" = "runif(0.6, 0.8)", "shift{1:k}" = "rnorm(0, 1)" }
missing = { variables = "x{2:items}", rate = 0.1, groups = "{2:k}" }
[analysis]
model = """
f =~ x1 + c(a{1:k})*x2 + x{3:items}
mean := (a{1:k})/{k}
"""
factors = { robust = ["ml", "mlr"] }
[methods.ml]
estimator = "{robust}"
when = "items > 4 or robust == 'ml'"
wald = { "t{g} for g in 2:k" = ["a{g}"] }
'''
DESIGNS = [
    (SHIPPED / f"{name}.toml").read_text() for name in ("mipi", "mediation", "mipi-realistic")
] + [VARYING] * 2
VALUES = {"a": 2, "b": "x", "items": 5, "k": 2}
scratch = TemporaryDirectory()


def expression(text):
    number(text, {"a": 2, "b": "x"})


def model(text):
    parameter_table(text, 2)


def population(text):
    population_model(text, 2)


def expanded_model(text):
    parameter_table(expand_model(text, VALUES, 2), 2)


def expanded_list(text):
    expand_list(text, VALUES)


def design(text):
    path = Path(scratch.name, "design.toml")
    path.write_text(text, encoding="utf-8")
    loaded = load_design(path)
    estimands_at(
        loaded, loaded.condition({name: levels[-1] for name, levels in loaded.levels.items()})
    )


def extremes():
    """Long repeats of every piece, at each limit on length."""
    for piece in [*ODD, "a+", "a*", "(a", "a-", "a^", "sqrt(", "1.", " ", "a", "'a'==", "c(a,"]:
        yield expression, piece * (9_999 // len(piece)) + "1"
        yield expanded_list, "x" + piece * (9_999 // len(piece))
        for head in ("", "y ~ ", "d := "):
            for read in (model, population, expanded_model):
                yield read, head + piece * (199_990 // len(piece)) + "x"
    for body in (
        "y ~ x{i} LOOPS",
        "y ~ x{1:j} LOOPS",
        "d{i} := a{1:j} LOOPS",
        "y ~ x LOOPS if i < 0",
    ):
        for end in (200, 20_000, 10**14):
            yield expanded_model, body.replace("LOOPS", f"for i in 1:{end} for j in 1:{end}")
    names = "+".join(f"x{i}" for i in range(140))
    yield model, f"{names} ~~ {names}"
    yield model, "y ~ d0*x\n" + "\n".join(f"d{i + 1} := d{i}" for i in range(10_000))


def mutations(rng, seconds):
    """The shipped designs and their models, with a few words dropped, swapped or replaced."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        text, read = rng.choice(DESIGNS).split("[labels]")[0], design
        if rng.random() < 0.5:
            text, read = (
                rng.choice(re.findall(r'model = """(.*?)"""', text, re.S)),
                rng.choice([model, population, expanded_model]),
            )
        words = re.findall(r"[\w.]+|.", text, re.S)
        for _ in range(rng.randint(1, 3)):
            words[rng.randrange(len(words))] = rng.choice(["", rng.choice(words), rng.choice(ODD)])
        yield read, "".join(words)


def main(seconds=60, seed=0):
    for text in DESIGNS:
        design(text)  # compiles, before the clock and the cap apply
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    tried, faults, slowest = 0, 0, 0.0
    for read, text in chain(extremes(), mutations(random.Random(seed), seconds)):
        began, fault = time.process_time(), ""
        try:
            read(text)
        except InputError:
            pass
        except Exception:
            fault = traceback.format_exc(limit=-2)
        spent = time.process_time() - began
        tried, slowest = tried + 1, max(slowest, spent)
        if fault or spent > MOST_SECONDS:
            faults += 1
            print(f"{read.__name__} took {spent:.1f} s on {text[:60]!r}\n{fault}", flush=True)
    print(f"{tried:,} inputs, {faults} faults; the slowest took {slowest:.1f} s")
    return faults > 0


sys.exit(main(*map(int, sys.argv[1:])))
