"""A function in a user's R script, with the conventions of a Python function."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.random.mtrand import get_bit_generator

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.sample import Sample
from simstudy.user_functions import marker, watching
from simstudy.user_functions.data import WithTrue
from simstudy.user_functions.files import Failure
from simstudy.user_functions.r import results, script, values
from simstudy.user_functions.r import serialization as r
from simstudy.user_functions.r.script import Script
from simstudy.user_functions.r.session import Ended, Reply, Session
from simstudy.user_functions.signatures import CONDITION, Signature

_DOTS, _FIXED = "...", "fixed_objects"
_SUPPLIED = (CONDITION, _FIXED, "rng")  # never the data, and NULL if there is nothing to give
_GENERATOR_KINDS = 10403  # R's defaults: Mersenne Twister, inversion and rejection sampling
_STATE_WORDS = 624


class RWarning(UserWarning):
    """A warning that R gave."""


@dataclass(frozen=True)
class RFunction:
    """A function named as `file.R:name`. It pickles as the text of its scripts."""

    use: str
    script: Script
    parameters: dict[str, bool]  # whether each is required
    digests: dict[str, str]  # by file
    software: dict[str, str]
    may_set_seed: bool

    @classmethod
    def load(cls, file: str, name: str, folder: Path) -> Self:
        found = script.described(folder / file, folder)
        if name not in found.parameters:
            raise InputError(f"{file}: {unknown('function', name, sorted(found.parameters))}")
        used = found.used_by(name)
        needed, _ = script.packages_in(statement.node for statement in used)
        if absent := needed - {*found.script.packages}:
            raise InputError(
                f"{file}: {name} needs the R package '{min(absent)}', which is not installed; "
                f'in R, run install.packages("{min(absent)}")'
            )
        sets_seed = any("set.seed" in statement.reads for statement in used)
        parameters, digests = found.parameters[name], script.digests(used)
        return cls(f"{file}:{name}", found.script, parameters, digests, found.software, sets_seed)

    @property
    def _name(self) -> str:
        return self.use.rpartition(":")[2]

    @property
    def _own(self) -> list[str]:
        """The parameters besides SimDesign's and `...`. A method's data go to the first."""
        return [name for name in self.parameters if name not in (_DOTS, *_SUPPLIED)]

    @property
    def signature(self) -> Signature:
        usual = int(Parameter.POSITIONAL_OR_KEYWORD)
        found = [(name, usual, self.parameters[name]) for name in self._own]
        for name in (CONDITION, _FIXED, _DOTS):
            if name in self.parameters:
                kind = Parameter.VAR_KEYWORD if name == _DOTS else Parameter.KEYWORD_ONLY
                found.append((name, int(kind), False))
        return Signature(found, frozenset(), 0, True, CONDITION in self.parameters)

    @property
    def texts(self) -> dict[str, str]:
        return {file.name: file.text for file in self.script.files}

    def identity(self) -> dict[str, Any]:
        return {"function": self._name, "files": self.digests}

    def prepare(self, place: str) -> None:
        with located(place):
            loaded = _loaded(self)
        watching.run.share(loaded.place, place)

    def importable(self) -> AbstractContextManager[None]:
        return nullcontext()

    def data(self, sample: Sample, position: int) -> bytes:
        return values.serialized_data(sample, position)

    def bound(self, options: Mapping[str, Any], read: Mapping[str, Any]) -> Callable[..., Any]:
        row = {name: values.to_r(value) for name, value in read.items()}
        given = {CONDITION: values.data_frame(row, 1)} if CONDITION in self.parameters else {}
        given |= {k: v for k, v in row.items() if k in self.parameters or _DOTS in self.parameters}
        given |= {name: values.to_r(value) for name, value in options.items()}
        for name in _SUPPLIED:
            if self.parameters.get(name):
                given.setdefault(name, r.NULL)
        encoded = r.listed([*given.values()], names=r.texts([*given]))
        data_name = r.texts(self._own[:1])
        alone, with_data = (self._call([*names, *given]) for names in ([], self._own[:1]))

        def call(data: bytes | None = None) -> Any:
            if data is None:
                return _generated(self._value(alone, encoded, _seed()))
            return results.as_dict(self._value(with_data, encoded, _seed(), data_name, r.raw(data)))

        return call

    def _call(self, names: list[str]) -> bytes:
        """The other parameters are named with no value, or R would match `n` to `nboot`."""
        others = [name for name in self.parameters if name not in (_DOTS, *names)]
        arguments = [f"{_quoted(name)} = {_quoted(name)}" for name in dict.fromkeys(names)]
        arguments += [f"{_quoted(name)} = " for name in others if _DOTS in self.parameters]
        return r.texts([f"{_quoted(self._name)}({', '.join(arguments)})"])

    def _value(self, *request: bytes) -> Any:
        value, error, warned = self._reply(request)
        for text in warned:
            warnings.warn(text, RWarning, stacklevel=1)
        if error:
            raise Failure(error)
        return value

    def _reply(self, request: tuple[bytes, ...]) -> Reply:
        """A new R tries once more, since what ended the last may not have been this call."""
        for _ in range(2):
            try:
                return _loaded(self).session.ask("call_function", *request)
            except Ended as ended:
                error = f"{marker.CRASH}: {ended}"
        return Reply(None, error, [])


def _quoted(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def _seed() -> bytes:
    """R's `.Random.seed`, from the NumPy stream of the replication that is under way.

    The whole state is drawn: among the 2^32 seeds of `set.seed`, a large study would repeat some.
    """
    state = get_bit_generator().random_raw(1 + _STATE_WORDS // 2).view(np.int32)
    state[:2] = _GENERATOR_KINDS, _STATE_WORDS
    return r.integers(state)


def _generated(packed: r.Vector | None) -> Any:
    """A generator's data with any true values, or a model's text."""
    if packed is None or not packed.is_list:
        return packed and packed.items[0]
    plain, whole, true = packed.items
    data = values.RData(plain.items, (whole or plain).items)
    return WithTrue(data, results.true_values(true))


@dataclass(frozen=True)
class _Loaded:
    session: Session
    place: str  # under which the files that it read while loading are noted
    run: watching.Run


_LOADED: dict[Script, _Loaded] = {}


def _loaded(function: RFunction) -> _Loaded:
    """This process's R for the function's script, started once in each run, and after a crash."""
    script = function.script
    loaded = _LOADED.get(script)
    if loaded and loaded.session.is_open and loaded.run is watching.run:
        return loaded
    place = watching.loading_place()
    with watching.watched(place):
        session = script.start()
        watching.run.started.callback(session.close)
        here = script.software(session)
    if other := [
        key for key, version in function.software.items() if here.get(key, version) != version
    ]:
        session.close()
        key = other[0]
        raise InputError(
            f"{key} is at version {here[key]} in a worker, but at {function.software[key]} where "
            "the design was loaded; install the same versions everywhere"
        )
    _LOADED[script] = _Loaded(session, place, watching.run)
    return _LOADED[script]
