"""docs/limits.md gives every limit, with the value that the code has."""

import re
from pkgutil import resolve_name

import pytest

from support import ROOT

PAGE = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
ROWS = dict(re.findall(r"^\| (.+) \| ([\d,; ]+) \|$", PAGE.partition("## Disk")[0], re.MULTILINE))

# By the start of its row: a constant, or a field of some settings.
SOURCES = {
    "Bytes in a design": ["design.files:MAX_BYTES"],
    "Characters in a design's": ["design.design:Design.name"],
    "Conditions": ["design.design:MAX_CONDITIONS"],
    "Replications of": ["design.design:MAX_REPLICATIONS"],
    "Characters in an expression": ["core.expressions:MAX_LENGTH", "core.expressions:MAX_NESTING"],
    "Repetitions by": ["core.expansion:MAX_REPEATS", "core.statements:MAX_LENGTH"],
    "Combinations of analysis": ["design.variants:MAX_VARIANTS"],
    "Workers": ["execution.workers:MAX_WORKERS"],
    "Shards": ["execution.shards:MAX_SHARDS"],
    "Characters in a model": [f"sem.syntax:MAX_{x}" for x in ("LENGTH", "TERMS", "VARIABLES")],
    "Parameters over": ["sem.defaults:MAX_ROWS", "sem.syntax:MAX_CONSTRAINTS"],
    "Groups": ["sem.population:MAX_GROUPS", "real_data.dataset:MAX_GROUPS"],
    "Cases": ["sem.population:MAX_SIZE"],
    "Values": ["sem.population:MAX_DRAWN"],
    "Thresholds": ["sem.population.rules:Ordinal.thresholds", "sem.categorical:MAX_CATEGORIES"],
    "Latent variables": ["sem.mml.quadrature:MOST_DIMENSIONS"],
    "Resamples": ["sem.ml:ML.resamples"],
    "Rounds": ["item_bias.strategy:MOST_ROUNDS"],
    "Applicants": ["sem.population.selection:LEAST_SHARE"],
    "Iterations": ["sem.ml:ML.max_iterations"],
    "Parameters that": ["cross_checks.likelihood:MOST_PARAMETERS"],
    "People": [
        "roc_models.population:MOST_PEOPLE",
        "roc_models.population:MOST_CLUSTERS",
        "roc_models.population:BinormalPopulation.scores",
    ],
    "Curves": ["roc_models.method:MOST_CURVES"],
    "Draws": ["roc_models.method:MOST_DRAWS"],
    "Categories": ["roc_models.ordinal:MOST_CATEGORIES"],
    "Columns": ["performance.tabulation:MAX_COLUMNS"],
    "Digits": ["design.displays:TableOptions.digits", "design.displays:Published.decimals"],
    "Panels": ["report.plots.panelling:MAX_PANELS", "report.roc:MOST_PANELS"],
    "Parameters of an ANOVA": ["report.anova:MAX_PARAMETERS"],
    "Rows of a table": ["report.page:MAX_ROWS"],
    "Rows of the results": ["performance.headline:MAX_ROWS"],
    "Levels": ["report.ademp:MAX_LEVELS"],
    "Replications drawn": ["report.plots.replications:MAX_DRAWN"],
}
# These tune a computation or a default, and refuse nothing.
NO_LIMITS = {
    "core.ordered:MOST_TAKEN_AS_ORDERED",
    "readers.statistics:MOST_SORTED",
    "sem.wls.bivariate:LEAST_PROBABILITY",
    "sem.wls.bivariate:MOST_STEPS",
}


def limit_at(source):
    module, name = source.split(":")
    owner, _, field = name.partition(".")
    found = resolve_name(f"simstudy.{module}:{owner}")
    if not field:
        return round(1 / found) if owner == "LEAST_SHARE" else found
    rules = found.model_fields[field].metadata
    return max(getattr(rule, "le", getattr(rule, "max_length", 0)) for rule in rules)


@pytest.mark.parametrize("row", ROWS)
def test_a_row_agrees_with_the_code(row):
    [sources] = [sources for start, sources in SOURCES.items() if row.startswith(start)]
    assert ROWS[row] == "; ".join(f"{limit_at(source):,}" for source in sources)


def test_no_limit_is_missing_from_the_page():
    constants = set()
    for path in (ROOT / "simstudy").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "simstudy").with_suffix("").parts)
        names = re.findall(r"^((?:MAX|MOST|LEAST)_\w+) =", path.read_text("utf-8"), re.MULTILINE)
        constants |= {f"{module.removesuffix('.__init__')}:{name}" for name in names}
    assert constants - {source for sources in SOURCES.values() for source in sources} == NO_LIMITS
    assert len(ROWS) == len(SOURCES)
