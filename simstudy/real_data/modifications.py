"""One fit's modification indices and tests of equality constraints, as frames and tables."""

import pandas as pd

from simstudy.core.estimates import Status
from simstudy.core.sample import Sample
from simstudy.display.tables import Table
from simstudy.real_data import results
from simstudy.sem.method import SemMethod
from simstudy.sem.solved import Solved

_MOST_SHOWN = 10


def of_parameters(method: SemMethod, solved: Solved, sample: Sample) -> pd.DataFrame:
    from simstudy.sem.score_tests import modification_indices  # late, as most fits need none

    rows = modification_indices(method, solved, sample) if _has_solution(solved) else []
    return (
        pd.DataFrame(rows)
        if rows
        else pd.DataFrame(columns=["lhs", "op", "rhs", "group", "mi", "epc"])
    )


def of_equalities(method: SemMethod, solved: Solved, sample: Sample) -> pd.DataFrame:
    from simstudy.sem.score_tests import equality_tests

    rows = equality_tests(method, solved, sample) if _has_solution(solved) else []
    return pd.DataFrame(rows, columns=["constraint", "statistic", "df", "p", "epc"])


def _has_solution(solved: Solved) -> bool:
    return bool(solved.status[0] <= Status.IMPROPER)


def tables(parameters: pd.DataFrame, equalities: pd.DataFrame) -> dict[str, Table]:
    """The largest of each."""
    found = {}
    if len(parameters):
        rows = parameters.nlargest(_MOST_SHOWN, "mi_robust" if "mi_robust" in parameters else "mi")
        names = rows.lhs + " " + rows.op + " " + rows.rhs
        if parameters.group.nunique() > 1:
            names += " in " + rows.group
        labels = {"mi": "Index", "mi_robust": "Robust index", "epc": "Expected change"}
        shown = rows.filter(list(labels)).rename(columns=labels).set_axis(names)
        found["modindices"] = _table(shown, "Modification indices", parameters)
    if len(equalities):
        rows = equalities.sort_values(["p", "statistic"], ascending=[True, False]).head(_MOST_SHOWN)
        cells = {"Chi-square": rows.statistic, "df": rows.df, "p": rows.p.map(results.p_cell)}
        shown = pd.DataFrame(cells | {"Expected change": rows.epc}).set_axis(list(rows.constraint))
        found["equality_tests"] = _table(shown, "Score tests of equality constraints", equalities)
    return found


def _table(shown: pd.DataFrame, title: str, every: pd.DataFrame) -> Table:
    notes = (
        [f"The largest {len(shown)} of {len(every):,}; --json has all."]
        if len(every) > len(shown)
        else []
    )
    return Table.from_frame(shown, title, notes=notes, frame=every)
