"""An analysis at some size, and one run of it by us or by R, in a process with a time limit."""

import gc
import io
import math
import os
import signal
import subprocess
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import combinations
from multiprocessing import Pipe, Process
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import simstudy
from benchmarks.harness import ROOT
from simstudy.cli import main as command_line
from simstudy.design.design import draw
from simstudy.execution.simulate import simulate

LIMIT = 20.0  # CPU seconds for one run of ours
_THRESHOLDS = {"ordinal": [-0.6, 0, 0.6], "binary": [0.2]}


class Shape(NamedTuple):
    variables: int
    groups: int
    n: int  # in each group

    def __str__(self) -> str:
        return f"{self.variables} variables, {self.groups} × {self.n:,} cases"  # noqa: RUF001


class Case(NamedTuple):
    """`job` names a function of growth.R. `options` are ours, and lavaan's under its own names."""

    name: str
    job: str
    options: dict[str, Any]
    items: str = "continuous"  # or "ordinal" or "binary"
    missing: bool = False
    fewest_groups: int = 1
    most_groups: int = 200
    most_variables: int = 100
    latents: int = 0  # by default one for every ten variables
    has_criterion: bool = False  # that all latent variables predict
    lines: str = ""  # further ones of the model

    def axes(self) -> dict[str, tuple[Shape, Shape]]:
        """Two shapes far along each axis. The exponent of growth is the slope between them."""
        g, p = self.fewest_groups, self.most_variables
        return {
            "variables": (Shape(p * 2 // 5, g, 1000), Shape(p, g, 1000)),
            "groups": (Shape(6, self.most_groups // 4, 200), Shape(6, self.most_groups, 200)),
            "n": (Shape(6, g, 100_000 // g), Shape(6, g, 1_000_000 // g)),
        }

    @property
    def smallest(self) -> Shape:
        return Shape(5, self.fewest_groups, 50)


class Problem(NamedTuple):
    """A case at one shape: correlated latent variables, and one item that is biased."""

    case: Case
    shape: Shape

    @property
    def indicators(self) -> dict[str, list[str]]:
        p = self.shape.variables - self.case.has_criterion
        count = self.case.latents or max(1, p // 10)
        names = [f"x{j}" for j in range(p)]
        return {f"f{k}": names[k * p // count : (k + 1) * p // count] for k in range(count)}

    @property
    def model(self) -> str:
        lines = [f"{f} =~ {' + '.join(xs)}" for f, xs in self.indicators.items()]
        lines += [f"y ~ {' + '.join(self.indicators)}"] * self.case.has_criterion
        return "\n".join([*lines, *self.case.lines.split("; ")])

    @property
    def options(self) -> dict[str, Any]:
        """With scalar invariance, unless the method sets up its own."""
        options = self.case.options
        if self.shape.groups == 1 or self.case.job == "ladder" or options.get("use") == "dif":
            return options
        if options.get("use") == "2sls":
            return options | {"equal": ["loadings"]}
        if options.get("use") == "mml":
            return options | {"equal": ["loadings", "thresholds"]}
        thresholds = ["thresholds"] * (self.case.items != "continuous")
        return options | {"equal": ["loadings", "intercepts", *thresholds]}

    def design(self) -> simstudy.Design:
        latents, (_, groups, n) = self.indicators, self.shape
        lines = [f"{f} =~ 0.7*{x}; {x} ~~ 0.51*{x}" for f, xs in latents.items() for x in xs]
        lines += [f"{f} ~~ 1*{f}" for f in latents]
        lines += [f"{f} ~~ 0.3*{h}" for f, h in combinations(latents, 2)]
        lines += ["x2 ~ (0.4*(group == 2))*1"] * (groups > 1)
        lines += ["y ~ 0.5*f0; y ~~ 1*y"] * self.case.has_criterion
        population = {"groups": groups, "size": n, "model": "\n".join(lines)}
        if self.case.items in _THRESHOLDS:
            population["ordinal"] = {"thresholds": _THRESHOLDS[self.case.items]}
        if self.case.missing:
            population["missing"] = {"rate": 0.05}
        method = {"use": "ml", "model": self.model} | self.options
        if self.case.job == "ladder":
            method["compare"] = {"metric": {"equal": ["loadings"]}}
        if self.case.job == "modindices":
            method["score"] = {"added": ["x1~~x2"]}
        return simstudy.Design(seed=1, replications=1, population=population, methods={"m": method})

    def frame(self) -> pd.DataFrame:
        design = self.design()
        return draw(design, design.conditions()[0], range(1)).frame(0)

    def alone(self, folder: Path) -> Callable[[], object]:
        """The analysis of one data set, as a user would ask for it."""
        frame, options, job = self.frame(), dict(self.options), self.case.job
        use = options.pop("use", "ml")
        options |= {"group": "group"} if self.shape.groups > 1 else {}
        options |= {} if self.case.items == "continuous" else {"ordered": "all"}
        if job == "command":
            return partial(_command, self.saved(folder), options)
        if use == "dif":
            return partial(simstudy.dif, frame, self.model, **options)
        if job == "ladder":
            return partial(simstudy.invariance, frame, self.model, use, **options)
        if job == "modindices":
            return lambda: str(simstudy.fit(frame, self.model, use, modindices=True, **options))
        return partial(simstudy.fit, frame, self.model, use, **options)

    def batch(self, reps: int) -> Callable[[], object]:
        design = self.design()

        def work() -> None:
            if not simulate(design, design.conditions()[0], range(reps))["m"].succeeded.any():
                warnings.warn("every replication has the status of a failure", stacklevel=1)

        return work

    def saved(self, folder: Path) -> tuple[Path, Path]:
        """The files of the data and the model. A command reads text, and R otherwise numbers."""
        frame, data, model = self.frame(), folder / "data", folder / "model.txt"
        model.write_text(self.model)
        if "group" in frame:
            frame["group"] = frame.group.cat.codes
        if self.case.job == "command":
            frame.to_csv(data := data.with_suffix(".csv"), index=False, float_format="%.5g")
        else:
            data.write_bytes(f"{' '.join(frame)}\0".encode() + frame.to_numpy(float).tobytes())
        return data, model


def _command(files: tuple[Path, Path], options: dict[str, Any]) -> None:
    """Without the imports, which the area `startup` times."""
    words = [f"--{key}={_text(value)}" for key, value in options.items()]
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        command_line(["fit", str(files[0]), f"--model={files[1]}", *words], standalone_mode=False)


def _text(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)


class Run(NamedTuple):
    seconds: float  # for one data set
    finished: bool = True
    megabytes: float = math.nan  # what the work added to the process
    peak: float = math.nan  # and the whole process's


def _cpu(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1024


def ours(prepare: Callable[[], Callable[[], object]], reps: int = 1) -> Run:
    """Do the work that `prepare` returns in a child process, which has our loaded kernels."""
    receiver, sender = Pipe(duplex=False)

    def child() -> None:
        work = prepare()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        signal.setitimer(signal.ITIMER_PROF, LIMIT)
        before, began = _megabytes("VmRSS:"), time.process_time()
        # A fit that fails would be quick.
        warnings.filterwarnings("error", ".* has the status (?!improper|too_few_anchors)")
        with redirect_stderr(io.StringIO()):  # which would show progress
            work()
        seconds, peak = time.process_time() - began, _megabytes("VmHWM:")
        sender.send(Run(seconds / reps, True, peak - before, peak))

    gc.freeze()  # or the child would copy our pages to collect them
    (process := Process(target=child)).start()
    process.join()
    if process.exitcode == -signal.SIGPROF:
        return Run(LIMIT / reps, finished=False)
    if process.exitcode:
        raise RuntimeError("a run failed")
    return receiver.recv()


def theirs(problem: Problem, folder: Path, limit: float) -> Run:
    """R's time for one data set, or else about `limit`, where it was stopped."""
    options = problem.options | {"items": problem.case.items}
    words = [f"{key}={_text(value)}" for key, value in options.items() if key != "impact"]
    script = ROOT / "scripts/peers/growth.R"
    command = ["Rscript", script, problem.case.job, *problem.saved(folder), *words]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=one_thread) as r:
        assert r.stdout is not None
        began = float(r.stdout.readline())
        while r.poll() is None:
            if (spent := _cpu(r.pid) - began) > limit:
                r.kill()
                return Run(spent, finished=False)
            time.sleep(0.02)
        return Run(float(r.stdout.readline()))
