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
from simstudy.core.expressions import number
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
]
DESIGNS = [
    (SHIPPED / f"{name}.toml").read_text() for name in ("mipi", "mediation", "mipi-realistic")
]
scratch = TemporaryDirectory()


def expression(text):
    number(text, {"a": 2, "b": "x"})


def model(text):
    parameter_table(text, 2)


def population(text):
    population_model(text, 2)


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
        for head in ("", "y ~ ", "d := "):
            for read in (model, population):
                yield read, head + piece * (199_990 // len(piece)) + "x"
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
                rng.choice([model, population]),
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
