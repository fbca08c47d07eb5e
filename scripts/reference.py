"""Write docs/options.md from the methods' own fields. With --check, only say if it is out of date.

The code gives each option's methods, choices and defaults. Its meaning is written here.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Literal, get_args, get_origin

from simstudy import registry

PAGE = Path(__file__).parents[1] / "docs/options.md"
PAGES = {"wls": "ordinal", "mml": "ordinal", "dif": "dif", "roc": "roc-studies"}
MEANINGS = {
    "model": "The analysis model, in [lavaan syntax](model-syntax.md)",
    "estimands": 'Labels, `:=` names, or names such as `"x2~1.g2"` and `"std(f=~x2)"`. By default '
    "the `:=` lines, or without any, every free parameter",
    "equal": "The kinds of parameter that are equal across groups",
    "partial": "Exceptions to `equal`",
    "meanstructure": "Model the means of a single group",
    "std_lv": "Fix latent variances in place of first loadings",
    "orthogonal": "Latent variables covary only where the model says so",
    "defaults": "Those of this lavaan function",
    "estimator": "As in lavaan",
    "missing": "Which incomplete rows are used",
    "information": "By default observed with MLR or FIML, and otherwise expected",
    "max_iterations": "For each start",
    "bounds": "Keep variances at 0 or above",
    "ordered": 'Names, `"all"` or `"none"`. In a study, by default the population\'s items',
    "parameterization": "The units of ordered variables",
    "link": "The items' response function",
    "wald": 'Joint tests: `wald = { both = ["d1", "d2"] }`',
    "score": "[Score tests](model-syntax.md#score-tests) by name. For `roc`, the scores to analyse",
    "compare": "Tests against nested models that differ in `model`, `equal` or `partial`: "
    '`compare.metric = { equal = "loadings" }`',
    "indices": "Further estimates, from `loglik npar aic bic cfi tli rmsea rmsea_lower rmsea_upper "
    "srmr`. With `compare.NAME`, also `NAME.d_cfi` and the like",
    "impact": "[Effect sizes, and the impact on selection](dif.md)",
    "se": "A residual variance for each group, one for all, or White's errors",
    "instruments": 'Replace an equation\'s: `instruments = { y = ["x2", "z"] }`',
    "composites": "The indicators that score a latent variable",
    "scores": "How a latent variable is scored",
    "measurement": "Blocks of latent variables that are measured together",
    "interval": "[Also](resampling.md) percentile, bc, bca, normal, monte_carlo, likelihood",
    "p_values": "Where the p values of tests come from",
    "bias_correction": "By the bootstrap",
    "resamples": "How many",
    "resample_by": "A variable whose clusters are resampled whole",
    "level": "Of resampled intervals",
    "strategy": "[Also](dif.md) score, wald, lr, alignment, mh, logistic",
    "test": "The kinds of parameter that may differ",
    "anchors": "The items that are taken to be unbiased",
    "unit": "What one test is about",
    "alpha": "The level of the tests, before adjustment",
    "adjust": "For the number of tests",
    "purify": "Repeat the tests without the flagged items among the anchors",
    "epsilon": "Of alignment's loss",
}
INTRODUCTION = """# Methods and options

`scripts/reference.py` writes this page from the code. An option works alike in a design's
`[methods.NAME]`, in Python and, for real data, on the command line, where `a_b` is `--a-b`.
[Your own functions](own-methods.md) take the options of resampling too.
"""


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def values(field):
    """Its choices with the default in bold, or else its default."""
    if listed := choices(field.annotation):
        return ", ".join(f"**{name}**" if name == field.default else name for name in listed)
    is_plain = not field.is_required() and field.default not in (None, "", (), {})
    return f"**{json.dumps(field.default).strip(chr(34))}**" if is_plain else ""


def row(option, fields):
    by_values = defaultdict(list)
    for method, field in fields.items():
        if values(field):
            by_values[values(field)].append(method)
    if len(by_values) > 1:
        by_values = [f"{', '.join(methods)}: {text}" for text, methods in by_values.items()]
    others = [method for method in registry.METHODS if method not in fields]
    methods = ", ".join(fields)
    if len(others) <= 2:
        methods = f"all but {' and '.join(others)}" if others else "all"
    return f"| `{option}` | {methods} | {'; '.join(by_values)} | {MEANINGS[option]} |"


def page():
    options, lines = defaultdict(dict), [INTRODUCTION, "| `use` | Method |", "|---|---|"]
    for method, entry in registry.METHODS.items():
        lines.append(f"| `{method}` | [{entry.title}]({PAGES.get(method, 'methods')}.md) |")
        for option, field in entry.load().model_fields.items():
            options[option][method] = field
    shared = {option: fields for option, fields in options.items() if list(fields) != ["roc"]}
    lines += ["", "| Option | Methods | Values (**default**) | Meaning |", "|---|---|---|---|"]
    lines += [row(option, shared[option]) for option in sorted(shared, key=list(MEANINGS).index)]
    own = ", ".join(f"`{option}`" for option in options if option not in shared)
    return "\n".join([*lines, "", f"`roc` also has [its own](roc-studies.md): {own}.", ""])


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit(f"{PAGE.name} is out of date; run scripts/reference.py")
