"""Which column holds what, in a table of estimates that another program made."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field, FiniteFloat
from scipy.special import ndtr, stdtr

from simstudy.core.errors import InputError, located
from simstudy.core.settings import Names, Settings
from simstudy.readers.columns import NUMBERED, cells, column, levels, numbers

# The names that R's broom and lavaan, rsimsum and Stata give these columns, in plain letters.
_USUAL_NAMES = {
    "estimate": "estimate est b theta coef",
    "se": "se stderror stderr standarderror",
    "lower": "lower cilower conflow lowerci lci",
    "upper": "upper ciupper confhigh upperci uci",
    "p": "pvalue pval p",
    "df": "df",
    "true": "true truth truevalue",
    "null": "null",
    "method": "method estimator",
    "estimand": "estimand parameter term",
    "replication": "replication rep dataset replicate repetition sim simulation iteration iter",
    "status": "status",
    "converged": "converged",
}
_MODEL_FIT = re.compile(r"(chisq|chi2|chisquared?|cfi|tli|rmsea|srmr)(scaled|robust|value)?")


class ForeignColumns(Settings):
    """Names of columns. One left out is sought under its usual names; "" means there is none."""

    estimate: str | None = None
    se: str | None = None
    lower: str | None = None
    upper: str | None = None
    p: str | None = None
    df: str | None = None
    true: FiniteFloat | str | None = None  # or one value for every row
    null: FiniteFloat | str | None = None
    method: str | None = None
    estimand: str | None = None
    replication: str | None = None
    status: str | None = None
    converged: str | None = None
    by: Names | None = None  # the factors
    true_varies: bool = False  # between replications, even where its values look like levels
    level: float = Field(0.95, gt=0, lt=1)  # of the intervals

    def columns_in(self, table: pd.DataFrame) -> dict[str, str]:
        """The column for each role that has one."""
        given = {role: getattr(self, role) for role in _USUAL_NAMES}
        found = {role: name for role, name in given.items() if name and isinstance(name, str)}
        for role, name in [*found.items(), *(("by", name) for name in self.by or () if name)]:
            with located(role):
                cells(table, name)
        free = [name for name in table if name not in (*found.values(), *(self.by or ()))]
        free = [name for name in free if not _may_be_factor(name, table[name])]
        for role, usual in _USUAL_NAMES.items():
            matches = [name for plain in usual.split() for name in free if _plain(name) == plain]
            if given[role] is None and matches:
                found[role] = matches[0]
            elif given[role] is None:
                for name in free:
                    if name.endswith(" (2)") and _plain(name[:-4]) in usual.split():
                        cells(table, name[:-4])  # raises, because several columns have this name
        for role in self._of_the_model(table, found):
            del found[role]
        if not found.keys() & {"estimate", "p", "lower"}:
            names = ", ".join(table.columns[:40])
            raise InputError(
                f"say which column holds the estimates, with --estimate ({names}); "
                "--skip leaves out lines above the header, and --names stands in for one"
            )
        if ("lower" in found) != ("upper" in found):
            raise InputError("intervals need both limits; name them with --lower and --upper")
        return found

    def _of_the_model(self, table: pd.DataFrame, found: dict[str, str]) -> list[str]:
        """Those of `p` and `df` that were found by name, but describe the model's test of fit.

        They are the estimate's own if the p values are those of its z or t test. If they are not,
        fit indices in the table show whose they are. Without any, the user must say.
        """
        given = {"p": self.p, "df": self.df}
        guessed = [role for role in given if role in found and given[role] is None]
        if not guessed or not found.keys() & {"estimate", "lower"}:
            return []
        has_fit = any(_MODEL_FIT.fullmatch(_plain(name)) for name in table)
        p = found.get("p") or next((name for name in table if _plain(name) == "pvalue"), None)
        z_gaps, t_gaps = self._gaps(table, found, p)
        is_z, is_t = _within(z_gaps, 0.01), _within(t_gaps, 0.01)
        is_t = is_t and t_gaps.mean() <= z_gaps.mean()
        own = {"p": is_z or is_t, "df": is_t}
        if not has_fit and "df" not in found:
            # Other tests of the same estimate give p values near Wald's.
            if p == "pvalue" and len(z_gaps) >= 10 and not _within(z_gaps, 0.15):
                _ask(found, ["p"])
            return []
        doubtful = [role for role in guessed if not own[role]]
        if not (has_fit or is_z):
            _ask(found, doubtful if p else [])
            return []
        for role in doubtful:
            warnings.warn(
                f"column '{found[role]}' is taken to describe the model, not the estimate, and is "
                f"not used; if it is the estimate's, give --{role} {found[role]}",
                stacklevel=1,
            )
        return doubtful

    def _gaps(
        self, table: pd.DataFrame, found: dict[str, str], p: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far the p values are from those of the z test, and from those of the t test."""
        if p is None or not found.keys() >= {"estimate", "se"}:
            return np.empty(0), np.empty(0)
        read = {
            role: numbers(table, name, finite=False)
            for role, name in (found | {"p": p}).items()
            if role in ("estimate", "se", "p", "df", "null")
        }
        null = read.get("null", self.null or 0)
        with np.errstate(all="ignore"):
            statistic = -abs(read["estimate"] - null) / read["se"]
        tails = ndtr(statistic), stdtr(read.get("df", np.nan), statistic)
        z, t = (abs(2 * tail - read["p"]) for tail in tails)
        return z[np.isfinite(z)], t[np.isfinite(t)]

    def factors_in(self, table: pd.DataFrame, roles: dict[str, str]) -> list[str]:
        """The columns in `by`; without it, the others, if they split the rows as a design would."""
        if self.by is not None:
            return [name for name in dict.fromkeys(self.by) if name]
        others = [name for name in table if name not in roles.values()]
        if fit := [name for name in others if _MODEL_FIT.fullmatch(_plain(name))]:
            others = [n for n in others if n not in fit and _plain(n) not in ("df", "pvalue")]
        repeating = [name for name in others if 1 < _distinct(table[name]) <= len(table) / 2]
        if repeating and not _are_factors(table, repeating, roles):
            raise InputError(
                f"which of the columns {', '.join(repeating)} define the conditions? Name each "
                'with --by, or say --by "" for none; --replication names the replications\' column'
            )
        return repeating


def _within(gaps: np.ndarray, tolerance: float) -> bool:
    """Rounded estimates and standard errors leave a few gaps that are somewhat larger."""
    return bool(len(gaps) and np.mean(gaps <= tolerance) >= 0.95 and gaps.max() <= 4 * tolerance)


def _ask(found: dict[str, str], roles: list[str]) -> None:
    if roles:
        names = " and ".join(f"'{found[role]}'" for role in roles)
        own = " ".join(f"--{role} {found[role]}" for role in roles)
        none = " ".join(f'--{role} ""' for role in roles)
        raise InputError(
            f"{names} may describe the estimate or the model's fit: the p values are not those of "
            f"a z or t test of the estimate. Give {own} for the estimate, or {none} for the model"
        )


def _distinct(stored: pd.Series) -> int:
    """How many values a column has; none if they cannot be levels, as lists cannot."""
    try:
        return stored.nunique()
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        return 0


def key_column(
    table: pd.DataFrame, name: str, one_spelling: bool = True, numeric: bool = True
) -> pd.Series:
    """A column of levels, as a categorical in their order. They are read as `fit` reads groups.

    Numbers are put in order, and other text stays as it comes. If `numeric`, numerals become
    numbers, unless that would merge 1.1 with 1.10 or take the zero from 01.
    """
    found = levels(table, name, one_spelling=one_spelling)
    firsts = pd.Series(found.codes).drop_duplicates().sort_values()
    first_rows = firsts.index[firsts >= 0]
    keys = pd.Index(found.names, dtype=object)
    is_labelled = bool(table.attrs.get("labels", {}).get(name))
    values = column(table[[name]].iloc[first_rows], name)
    is_ordered = is_labelled or values.dtype == "category"
    values = pd.Index(values.tolist())
    if values.dtype.kind in "biuf" and not is_labelled:
        is_ordered = True
        if numeric and values.is_unique and not any(re.match(r"0\d", key) for key in keys):
            keys = values
    key = pd.Categorical.from_codes(found.codes, keys)
    if not is_ordered:
        key = key.reorder_categories(keys[np.argsort(first_rows)])
    return pd.Series(key, table.index, name=name)


def _are_factors(table: pd.DataFrame, names: list[str], roles: dict[str, str]) -> bool:
    """They are if they make cells of one size, or if it takes each to tell replications apart."""
    labels = [roles[role] for role in ("method", "estimand") if role in roles]
    sizes = table.groupby([*names, *labels], dropna=False, observed=True).size()
    if sizes.min() == sizes.max() > 1:
        return True
    if "replication" not in roles:
        return False
    rows = table[[*names, *labels, roles["replication"]]]
    needed = all(rows.drop(columns=name).duplicated().any() for name in names)
    return needed and not rows.duplicated().any()


def with_row_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Indexed as a spreadsheet would show it, or else from 1, for messages to point at."""
    if table.index.name in NUMBERED:
        return table.rename_axis(None)
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(table.index + 1)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _may_be_factor(name: str, stored: pd.Series) -> bool:
    """Some usual names of results are as usual for factors, which have few levels."""
    return _plain(name) in ("p", "b", "theta") and _distinct(stored) <= min(20, len(stored) / 2)
