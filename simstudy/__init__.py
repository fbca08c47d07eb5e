"""Fast, reproducible Monte Carlo studies for psychometrics."""

import io
import sys
from importlib import import_module
from typing import Any

# Each public name and its module, imported on first use so that start-up stays quick.
_PUBLIC = {
    "Design": "design.design",
    "Estimates": "estimates",
    "InputError": "errors",
    "ML": "estimators.ml",
    "ROC": "estimators.roc.method",
    "OLS": "estimators.ols",
    "Sample": "sample",
    "Status": "estimates",
    "Summary": "performance.summary",
    "TSLS": "estimators.tsls",
    "batched": "functions.function",
    "compare": "performance.comparison",
    "anova": "report.anova",
    "plot": "report.plots.kinds",
    "plots": "report.declared",
    "table": "report.tables",
    "tables": "report.declared",
    "write_report": "report.page",
    "compare_fits": "analysis.nested",
    "crosscheck": "analysis.crosscheck",
    "fit": "analysis.fitting",
    "invariance": "analysis.nested",
    "mipi": "analysis.mipi",
    "synthetic_cohorts": "analysis.synthetic",
    "load_design": "design.files",
    "power": "execution.power",
    "new_design": "design.copies",
    "roc": "analysis.roc.fitting",
    "run": "execution.running",
    "check": "execution.forecast",
    "merge": "execution.merging",
    "replay": "execution.replaying",
    "status": "execution.progress",
    "submit": "execution.slurm",
    "run_until": "execution.power_precision",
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
