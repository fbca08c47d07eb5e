"""Read what a user's method returns into the columns of `Estimates`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import TEXTS, Estimates, Status

LONE_ESTIMATE, LONE_TEST = "estimate", "test"
_NO_TRACEBACK = "The method returned the status error"
_TEST = {"statistic", "df", "p"}
QUANTITIES = {"estimate", "se", "lower", "upper"} | _TEST
MISSPELT = {"pvalue", "p_value", "pval", "p.value", "pvalues", "est", "stderr", "std_err", "SE"}


def columns(returned: Any, reps: int | None) -> dict[str, Any]:
    """A number for each column or, from a batched method, an array of `reps` of them."""
    if isinstance(returned, Estimates):
        found = _of_estimates(returned, reps or 1)
        return found if reps else {key: column[0] for key, column in found.items()}
    if not hasattr(returned, "keys"):
        if returned is None or isinstance(returned, tuple | list | str):
            raise InputError(
                f'a method returns a dict, such as {{"estimate": b, "se": s}}, not {returned!r:.80}'
            )
        returned = {"estimate": returned}
    given = dict(returned)
    found = {"status": _status(given.pop("converged", True), given.pop("improper", False), reps)}
    for name, quantities in _by_name(given).items():
        numbers = {key: _numbers(value, key, reps) for key, value in quantities.items()}
        found |= _test(name, numbers) if numbers.keys() <= _TEST else _estimate(name, numbers)
    if len(found) == 1 and np.any(found["status"] == Status.OK):
        raise InputError("the method returned neither an estimate nor a test")
    return found


def _of_estimates(given: Estimates, reps: int) -> dict[str, np.ndarray]:
    """Its columns, checked as those of a dict are."""
    if np.shape(given.status) != (reps,) or not np.isin(given.status, list(Status)).all():
        raise InputError(f"the method's 'status' must be an array of Status, of shape ({reps},)")
    if len(set(given.names)) < len(given.names):
        raise InputError(f"the method's 'names' has a name twice: {given.names!r:.80}")
    shape = reps, len(given.names)
    for key, value in vars(given).items():
        is_by_name = key in {*QUANTITIES, "true"} or getattr(value, "ndim", 0) > 1
        if is_by_name and value is not None and getattr(value, "shape", None) != shape:
            raise InputError(
                f"the method's '{key}' must be an array of shape {shape}: replications by names"
            )
    _check_limits(given.lower, given.upper)
    found = given.columns()
    if given.errors is None and (failed := np.equal(given.status, Status.ERROR)).any():
        found["errors"] = np.array([_NO_TRACEBACK if f else None for f in failed], object)
    for key in found.keys() - {"status", *TEXTS}:
        found[key] = _numbers(found[key], key.partition(":")[0].removeprefix("test_"), reps)
    return found


def _check_limits(lower: Any, upper: Any) -> None:
    if lower is not None and upper is not None and np.any(lower > upper):
        raise InputError("the method's 'lower' is above its 'upper'")


def _status(converged: Any, improper: Any, reps: int | None) -> Any:
    if reps is None:
        return Status.NOT_CONVERGED if not converged else Status.IMPROPER if improper else Status.OK
    proper = np.where(improper, Status.IMPROPER, np.full(reps, Status.OK))
    return np.where(converged, proper, Status.NOT_CONVERGED)


def _by_name(given: dict[Any, Any]) -> dict[str | None, dict[str, Any]]:
    """Each estimate's or test's quantities, however they were nested. A lone one has no name."""
    entries: dict[str | None, dict[str, Any]] = {}
    shared: dict[str, Any] = {}
    bare: dict[str, Any] = {}
    for key, value in given.items():
        if not hasattr(value, "keys"):
            (shared if key in QUANTITIES else bare)[key] = value
        elif key in QUANTITIES and not {*value.keys()} <= QUANTITIES:  # {"se": {"a": 0.1}}
            for name, number in value.items():
                entries.setdefault(str(name), {})[key] = number
        else:  # {"a": {"se": 0.1}}
            _check_keys(value)
            entries.setdefault(str(key), {}).update(value)
    if bare and (shared or bare.keys() & MISSPELT):
        _check_keys(bare)
    if entries and shared.keys() == {"df"}:
        return {name: shared | quantities for name, quantities in entries.items()}
    entries |= {str(name): {"estimate": value} for name, value in bare.items()}
    return entries | {None: shared} if shared else entries


def _check_keys(quantities: Mapping[Any, Any]) -> None:
    for key in quantities.keys():  # noqa: SIM118 - a pandas Series iterates over its values
        if key not in QUANTITIES:
            raise InputError(
                f"the method returned the {unknown('key', str(key), sorted(QUANTITIES))}. "
                f'A further estimate needs a dict of its own: "{key}": {{"estimate": ...}}, or in '
                f"R, {key} = list(estimate = ...)"
            )


def _numbers(value: Any, key: str, reps: int | None) -> Any:
    if reps is not None or not isinstance(value, float):
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" and value is not None:
            raise InputError(f"the method's '{key}' is {value!r:.80}, not a number")
        if reps is None and array.size != 1:
            raise InputError(f"the method's '{key}' has {array.size} numbers; give each a name")
        if reps is not None and array.shape != (reps,) and (key != "df" or array.ndim):
            raise InputError(
                f"the method's '{key}' has shape {array.shape}, but a batched method returns "
                f"one number for each replication, ({reps},)"
            )
        value = array.astype(float).item() if reps is None else np.full(reps, array, float)
    if key not in ("p", "level", "se"):
        return value
    impossible = value < 0 if key == "se" else (value < 0) | (value > 1 + 1e-9)
    if impossible if reps is None else np.any(impossible):
        raise InputError(f"the method's '{key}' is {np.extract(impossible, value)[0]:g}")
    return value


def _estimate(name: str | None, numbers: dict[str, Any]) -> dict[str, Any]:
    numbers.pop("statistic", None)
    _check_limits(numbers.get("lower"), numbers.get("upper"))
    name = LONE_ESTIMATE if name is None else name
    return {f"{key}:{name}": value for key, value in ({"estimate": np.nan} | numbers).items()}


def _test(name: str | None, numbers: dict[str, Any]) -> dict[str, Any]:
    name = LONE_TEST if name is None else name
    if "p" not in numbers and numbers.keys() != {"statistic", "df"}:
        raise InputError(f"the test '{name}' needs a 'p', or a chi-square 'statistic' and its 'df'")
    complete = {"statistic": np.nan, "df": np.nan} | numbers
    return {f"test_{key}:{name}": value for key, value in complete.items()}
