"""What each method's estimates tend to as the samples grow."""

from collections import defaultdict
from itertools import groupby

from simstudy.core.interfaces import Fitter, Method
from simstudy.core.sample import Sample
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution.pooling import fitted_together
from simstudy.execution.simulate import batch_size

Limits = dict[str, dict[str, float]]
"""By method, then by estimand. One that is not known is left out."""

_Fit = tuple[Limits, Fitter, Sample]  # a fit to exact moments, after the place for its result
_MOST_CONDITIONS = 250


def limits_at(design: Design, conditions: list[Condition]) -> list[Limits]:
    found: list[Limits] = [{} for _ in conditions]
    waiting: dict[str, list[_Fit]] = defaultdict(list)
    for limits, condition in zip(found, conditions, strict=True):
        generator = design.built_population.at(values := condition.values)
        for name in design.methods_at(condition):
            if exact := design.built_methods[name].at(values, generator).in_the_limit():
                waiting[name].append((limits, *exact))
                if len(waiting[name]) >= min(batch_size(generator, False), _MOST_CONDITIONS):
                    _fill_in(name, waiting.pop(name))
    for name, rest in waiting.items():
        _fill_in(name, rest)
    return found


def _fill_in(name: str, fits: list[_Fit]) -> None:
    """Neighbours that differ only in their moments are one batch."""
    for form, neighbours in groupby(fits, _form):
        places, fitters, samples = zip(*neighbours, strict=True)
        if form is None:
            results = [fitter(sample) for fitter, sample in zip(fitters, samples, strict=True)]
        else:
            results = [own[name] for own in fitted_together({name: form[0]}, [*samples])]
        for limits, fitted in zip(places, results, strict=True):
            limits[name] = dict(zip(fitted.names, fitted.estimate[0].tolist(), strict=True))


def _form(fit: _Fit) -> tuple[Method, tuple[str, ...], tuple[str, ...]] | None:
    _, fitter, sample = fit
    return (fitter.method, sample.variables, sample.groups) if fitter.reads_only_moments else None
