"""Fast, reproducible Monte Carlo studies for psychometrics."""

import io
import sys
from importlib import import_module
from typing import Any

# Each public name and its module, imported on first use so that start-up stays quick.
_PUBLIC = {
    "Design": "design.design",
    "Dif": "item_bias",
    "Estimates": "core.estimates",
    "Estimand": "core.interfaces",
    "Fitter": "core.interfaces",
    "Generator": "core.interfaces",
    "Method": "core.interfaces",
    "Population": "core.interfaces",
    "InputError": "core.errors",
    "ML": "sem.ml",
    "WLS": "sem.wls",
    "ROC": "roc_models.method",
    "OLS": "sem.ols",
    "SAM": "sem.sam",
    "MML": "sem.mml",
    "Sample": "core.sample",
    "SemMethod": "sem.method",
    "Solved": "sem.solved",
    "Status": "core.estimates",
    "Summary": "performance.summary",
    "TSLS": "sem.tsls",
    "Test": "core.estimates",
    "batched": "user_functions.function",
    "with_true": "user_functions.data",
    "compare": "performance.comparison",
    "anova": "report.anova",
    "plot": "report.plots.kinds",
    "plots": "report.declared",
    "table": "report.declared",
    "tables": "report.declared",
    "write_report": "report.page",
    "compare_fits": "real_data.nested",
    "crosscheck": "cross_checks",
    "dif": "real_data.dif",
    "fit": "real_data.fitting",
    "invariance": "real_data.ladder",
    "mipi": "real_data.mipi",
    "synthetic_cohorts": "real_data.synthetic",
    "load_design": "design.files",
    "power": "power_analysis.solver",
    "new_design": "design.files",
    "roc": "real_data.roc.fitting",
    "run": "execution.run",
    "check": "execution.check",
    "merge": "execution.merge",
    "read_estimates": "performance.tidy",
    "replay": "execution.replay",
    "status": "execution.status",
    "submit": "execution.slurm",
    "run_until": "execution.run_until",
    "summarize": "performance.summarize",
}
__all__ = list(_PUBLIC)

# Redirected on Windows, a script's output lacks the Greek letters of our tables. Escape them, as
# Python does on standard error, so that printing a result never raises.
if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.encoding.lower().startswith("utf"):
    sys.stdout.reconfigure(errors="backslashreplace")


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'simstudy' has no attribute '{name}'")
    return getattr(import_module(f"simstudy.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
