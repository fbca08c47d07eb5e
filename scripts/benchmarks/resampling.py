"""A bootstrap inside a simulation: one resample, from the whole process, beside lavaan's."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import SIMSTUDY, Row, process, r_peer

RESAMPLES = 1000
MEDIATION = """
population.size = 100
population.model = "m ~ 0.39*x; y ~ 0.39*m; x ~~ 1*x; m ~~ 1*m; y ~~ 1*y"
analysis.model = "m ~ a*x; y ~ b*m + x; ab := a*b"
"""
# The population is the model's fit to Holzinger and Swineford's 301 pupils.
CFA = """
population.size = 301
population.model = '''
visual =~ 1*x1 + 0.554*x2 + 0.729*x3; textual =~ 1*x4 + 1.113*x5 + 0.926*x6
speed =~ 1*x7 + 1.180*x8 + 1.082*x9
visual ~~ 0.809*visual + 0.408*textual + 0.262*speed
textual ~~ 0.979*textual + 0.173*speed; speed ~~ 0.384*speed
x1 ~~ 0.549*x1; x2 ~~ 1.134*x2; x3 ~~ 0.844*x3; x4 ~~ 0.371*x4; x5 ~~ 0.446*x5
x6 ~~ 0.356*x6; x7 ~~ 0.799*x7; x8 ~~ 0.488*x8; x9 ~~ 0.566*x9
'''
analysis.model = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
"""
CASES = [
    ("simple mediation, n = 100", "mediation", MEDIATION, 5000, 5000),
    ("Holzinger-Swineford's model, all 21 parameters", "cfa", CFA, 500, 500),
]


def measure() -> Iterator[Row]:
    lavaan = r_peer("lavaan_bootstrap.R")
    with TemporaryDirectory() as scratch:
        for case, name, models, replications, target in CASES:
            path = Path(scratch, f"{name}.toml")
            method = f'methods.ml = {{ interval = "percentile", resamples = {RESAMPLES} }}'
            path.write_text(f"seed = 1\nreplications = 1\n{method}{models}")
            run = *SIMSTUDY, "run", path, "--workers", 1, "--replications"
            few = [process(*run, n, "--out", path.with_suffix(f".{n}")) for n in (1, 50)][-1]
            used = process(*run, replications, "--out", path.with_suffix(".all"))
            note = f"{used.megabytes:.0f} MB for {replications:,} replications"
            note += f", {few.megabytes:.0f} MB for 50"
            each = used.cpu / (replications * RESAMPLES)
            yield Row(f"A resample of {case}", each, "lavaan", lavaan[name], target, note)
