"""Solve for the sample size, or the smallest effect, that reaches a target power."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Estimates, Status
from simstudy.core.interfaces import Level
from simstudy.core.resampling import too_few_resamples
from simstudy.design.design import Design
from simstudy.design.factors import Condition, find_level, restricted
from simstudy.design.files import load_design
from simstudy.design.function_checks import try_functions
from simstudy.design.study import prepare
from simstudy.design.variants import named
from simstudy.display.displayed import Displayed
from simstudy.execution import memory_needs
from simstudy.execution.simulate import simulate
from simstudy.execution.workers import Workers, local_workers, worker_count
from simstudy.performance.columns import apart
from simstudy.performance.replications import UNKNOWN, Choices, Key, replications_of
from simstudy.power_analysis.problem import Problem, Question, solve
from simstudy.power_analysis.rates import OutcomeSimulator, solve_rate

_TRIAL = range(10)
_RESULTS = [
    "solution", "lower", "upper", "reached", "power", "power_mcse", "type1_error",
    "type1_error_mcse", "null_at", "holds_level", "failure_rate", "n_attempted", "note",
]  # fmt: skip
_UNSHOWN = ["reached", "power_mcse", "type1_error_mcse", "holds_level", "failure_rate", "null_at"]


@dataclass(frozen=True, repr=False, eq=False)
class PowerAnalysis(Displayed):
    """`frame` has a row for each combination of the other factors, method and estimand.

    The answer is in the column named for the factor that was solved for, with its 95% interval in
    `lower` and `upper`. It is NaN where the target is not `reached`, and `note` says why.
    """

    frame: pd.DataFrame
    title: str
    is_of_outcome: bool = False  # if so, `power` holds the outcome's rate

    _most_rows = None

    def _parts(self) -> list[str | pd.DataFrame]:
        """The table, with each distinct note as a numbered footnote."""
        notes = {note: f"[{n}]" for n, note in enumerate(filter(None, self.frame.note.unique()), 1)}
        table = self.frame.drop(columns=_UNSHOWN).round({"power": 3, "type1_error": 3})
        table["note"] = table["note"].map(notes)
        if self.is_of_outcome:
            table = table.rename(columns={"power": apart("rate", table.columns)})
        footnotes = (f"{mark} {note}" for note, mark in notes.items())
        return [self.title, table.dropna(axis="columns", how="all"), *footnotes]

    def _number(self, value: float) -> str:
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def power(
    design: Design | str | Path,
    solve: str = "n",
    *,
    target: float = 0.8,
    between: tuple[float, float] | None = None,
    step: float | None = None,
    estimand: str | None = None,
    method: str | Sequence[str] = (),
    only: Mapping[str, Any] | None = None,
    null_at: Mapping[str, Level] | None = None,
    alpha: float = 0.05,
    drop_improper: bool = False,
    mcse: float = 0.0025,
    seed: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> PowerAnalysis:
    """The weakest value of one factor at which a test has the target power. Nothing is stored.

    Power is the share of all replications that reject: one that fails does not. An outcome's
    rate is that among the replications in which it has a value, and may fall to the target.

    Args:
        solve: The factor: a sample size, or one that sets an effect.
        between: Where to search. By default, sizes up to 100 times the design's largest, and
            effects from none to 4 times its largest.
        step: Allow only its multiples. By default, sizes are whole and effects are continuous.
        estimand: The estimand, model test or outcome, if there are several.
        method: The methods to solve for; all by default.
        only: The levels to keep of the other factors.
        null_at: Levels at which the null hypothesis is true, if the true values do not show it.
        mcse: The Monte Carlo standard error wanted for the power at the answer.
        workers: Processes to spread the combinations over. Results do not depend on it.
    """
    design, count = load_design(design).replace(seed=seed), worker_count(workers)
    question = Question(
        solve=solve,
        between=between,
        step=step,
        target=target,
        mcse=mcse,
        null_at=_null_levels(design, null_at or {}),
        choices=Choices(alpha=alpha, drop_improper=drop_improper),
    )
    is_of_outcome = estimand in design.outcomes
    _check(design, question, only or {}, is_of_outcome)
    count = memory_needs.workers_that_fit(memory_needs.of_design(design, only), count)
    with local_workers(design, count, here=workers == 1) as pool:
        here = pool if pool.own_code else Workers(design)
        try:
            problems = here.tolerating(_problems, question, only, method, estimand or "")
            rows = _solved(pool if len(problems) > 1 else here, problems, progress)
        except pool.death:
            raise InputError("a worker died, by a crash or for lack of memory") from None
    aim = f"a rate of {target:g}" if is_of_outcome else f"power {target:g} at alpha = {alpha:g}"
    title = f"The {solve} for {aim}, with its 95% interval"
    return PowerAnalysis(_frame(problems, rows, solve), title, is_of_outcome)


def _problems(
    design: Design,
    question: Question,
    only: Mapping[str, Any] | None,
    methods: str | Sequence[str],
    estimand: str,
) -> list[Problem]:
    """What there is to solve. Finding that out calls users' functions."""
    conditions, levels = design.conditions(only), design.analysis_levels
    with located("method"):
        chosen = named(design.variants, methods or design.methods)
    kept = restricted(levels, {name: v for name, v in (only or {}).items() if name in levels})
    chosen = [name for name in chosen if design.variants[name].is_among(kept)]
    combinations: dict[str, list[Condition]] = defaultdict(list)
    for condition in conditions:
        combinations[Condition(_others(condition, question), {}).key].append(condition)
    if estimand in design.outcomes:
        prepare(design, only)
        keys = [_outcomes(design, alike, estimand, question) for alike in combinations.values()]
    else:
        try_functions(design, conditions[0])
        tests = _tests(design, conditions, chosen, estimand, question)
        keys = [
            [k for k in tests if _running(design, k.method, alike)]
            for alike in combinations.values()
        ]
    problems = [
        Problem(question, _others(alike[0], question), key)
        for alike, found in zip(combinations.values(), keys, strict=True)
        for key in found
        if key.method in chosen
    ]
    if not problems:
        raise InputError(f"estimand: these methods have no '{estimand}' at these levels")
    problems[0].axis(design)  # a bad range is refused before the search
    return problems


def _others(condition: Condition, question: Question) -> dict[str, Level]:
    return {name: level for name, level in condition.levels.items() if name != question.solve}


def _running(design: Design, method: str, conditions: list[Condition]) -> list[Condition]:
    """The conditions that a method's `when` does not leave out."""
    return [condition for condition in conditions if method in design.methods_at(condition)]


def _outcomes(design: Design, alike: list[Condition], name: str, question: Question) -> list[Key]:
    """The methods under which an outcome is listed, at one combination of the other levels."""
    simulator = OutcomeSimulator(design, question.choices)
    found = [key for c in (alike[0], alike[-1]) for key in simulator.outcomes(c, len(_TRIAL))]
    return [key for key in dict.fromkeys(found) if key.estimand == name]


def _check(
    design: Design, question: Question, only: Mapping[str, Any], is_of_outcome: bool
) -> None:
    name = question.solve
    if name not in design.levels:
        raise InputError(f"solve: {unknown('factor', name, design.levels)}")
    if isinstance(design.levels[name][0], bool | str):
        raise InputError(f"solve: the levels of {name} are not numbers")
    if name in only:
        raise InputError(f"only: {name} is solved for; --between limits its range")
    if is_of_outcome and question.null_at:
        raise InputError("null_at: an outcome is no test, so it has no level to check")
    if not is_of_outcome and question.target <= question.choices.alpha:
        raise InputError("target: the power must be above alpha")


def _null_levels(design: Design, given: Mapping[str, Level]) -> dict[str, Level]:
    """The levels that `null_at` names. A number need not be one of the design's."""
    levels: dict[str, Level] = {}
    for name, level in given.items():
        if name not in design.levels:
            raise InputError(f"null_at: {unknown('factor', name, design.levels)}")
        candidates = design.levels[name]
        if not isinstance(candidates[0], bool | str):
            with suppress(ValueError):
                candidates = [*candidates, float(level)]
        with located(f"null_at: {name}"):
            levels[name] = find_level(level, candidates)
    return levels


def _tests(
    design: Design,
    conditions: list[Condition],
    methods: list[str],
    estimand: str,
    question: Question,
) -> list[Key]:
    """What to solve for in each method. Only its results tell what a user's function estimates."""
    keys, known = [], list(design.outcomes)
    for method in methods:
        if not (running := _running(design, method, conditions)):
            continue
        options = design.method_at(method, running[0]).resampling_options()
        if reason := too_few_resamples(options, question.choices.alpha):
            raise InputError(f"methods.{method}: {reason}")
        results = _trial(design, running, method)
        known += [*results.names, *results.tests]
        usual = [name for name in results.names or results.tests if name == question.solve]
        names = [estimand] if estimand else usual or list(results.names or results.tests)
        if len(names) > 1:
            raise InputError(f"say which to test, with --estimand: {', '.join(known)}")
        if names[0] in (*results.names, *results.tests):
            keys.append(Key(method, names[0], "estimate" if names[0] in results.names else "test"))
            _check_tested(results, keys[-1], question.choices.alpha)
    if not keys:
        raise InputError(f"estimand: {unknown('estimand', estimand, known)}")
    return keys


def _trial(design: Design, conditions: list[Condition], method: str) -> Estimates:
    """A few replications, at the first corner of the design where the method gives results."""
    for condition in conditions[0], conditions[len(conditions) // 2], conditions[-1]:
        with located(f"methods.{method}, at {condition}"):
            results = simulate(design, condition, _TRIAL, [method])[method]
        if (results.names or results.tests) and (results.status != Status.ERROR).any():
            return results
    traceback = "" if results.errors is None else f"\n{results.errors[0]}".rstrip()
    raise InputError(f"methods.{method}: all of the first replications failed{traceback}")


def _check_tested(results: Estimates, key: Key, alpha: float) -> None:
    outcomes = replications_of([results], key.estimand, key.kind, [UNKNOWN])
    if outcomes.succeeded.any() and not outcomes.inference(alpha).tested.any():
        raise InputError(
            f"methods.{key.method}: '{key.estimand}' has no test at alpha = {alpha:g}; "
            "that takes a p value, an interval at this level, or a standard error alone"
        )


def _solved(pool: Workers, problems: list[Problem], progress: bool) -> list[dict[str, Any]]:
    """A row for each problem."""
    todo, rows = list(enumerate(problems))[::-1], {}
    running: dict[Future[Any], int] = {}
    with tqdm(total=len(problems), disable=not progress, delay=2) as bar:
        while todo or running:
            while todo and len(running) < pool.slots:
                number, problem = todo.pop()
                running[
                    pool.submit(solve_rate if problem.key.kind == "outcome" else solve, problem)
                ] = number
            for call in wait(running, return_when=FIRST_COMPLETED).done:
                rows[running.pop(call)] = call.result()
                bar.update()
    return [rows[number] for number in sorted(rows)]


def _frame(problems: list[Problem], rows: list[dict[str, Any]], solve: str) -> pd.DataFrame:
    labels = pd.DataFrame(
        problem.levels | {"method": problem.key.method, "estimand": problem.key.estimand}
        for problem in problems
    )
    results = pd.DataFrame([{"n_attempted": 0, "null_at": ""} | r for r in rows], columns=_RESULTS)
    results = results.astype({"holds_level": "boolean"})
    free = {name: apart(name, _RESULTS) for name in (*labels, solve)}
    return labels.rename(columns=free).join(results.rename(columns={"solution": free[solve]}))
