"""A user's function, named in a design file or given in Python, and the arguments it asks for."""

import inspect
import pickle
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

from pydantic import Field, InstanceOf
from pydantic_core import to_jsonable_python

from simstudy.core.errors import InputError, unknown
from simstudy.core.interfaces import Method, Options, Values
from simstudy.core.sample import Sample
from simstudy.core.settings import Names
from simstudy.user_functions import calling, source
from simstudy.user_functions.data import data_set
from simstudy.user_functions.files import Files
from simstudy.user_functions.fingerprint import Fingerprint, with_users_code
from simstudy.user_functions.signatures import CONDITION, Signature, signatures

IN_PYTHON = "<python>"

_SEEDING = {"default_rng", "RandomState", "seed"}


def batched(function: Callable[..., Any] | None = None, *, size: int = 100) -> Any:
    """Mark a generator or method that handles many replications in one call.

    Replications run along the first axis of its data and results. A generator is asked for
    `size` of them at a time, as its parameter `reps`.
    """
    if function is None:
        return partial(batched, size=size)
    if not callable(function) or not isinstance(size, int) or size < 1:
        raise InputError("write @batched, or @batched(size=N) with a whole number N of at least 1")
    function.simstudy_batch = size  # type: ignore[attr-defined]
    return function


class UserFunction(Protocol):
    """What a design needs of a function, in whichever language it is written."""

    @property
    def use(self) -> str: ...
    @property
    def signature(self) -> Signature: ...
    @property
    def may_set_seed(self) -> bool: ...

    @property
    def texts(self) -> dict[str, str]:
        """Its code, by file."""

    @property
    def software(self) -> dict[str, str]:
        """The versions of what runs it, beyond those that every run records."""

    def data(self, sample: Sample, position: int) -> Any:
        """One replication's data, as it takes them."""

    def bound(self, options: Mapping[str, Any], read: Mapping[str, Any]) -> Callable[..., Any]:
        """It, with its options and the values that it reads of a condition filled in."""

    def identity(self) -> dict[str, Any]:
        """Whatever in its code decides its results, as JSON."""

    def prepare(self, place: str) -> Path | None:
        """Load it for this `place` in a design. Returns the working folder, if it sets one."""

    def importable(self) -> AbstractContextManager[None]:
        """Surround its calls, so that any code can find its modules by name."""


class _PythonFunction:
    callable: Callable[..., Any]

    @property
    def may_set_seed(self) -> bool:
        code = getattr(self.callable, "__code__", None)
        return code is not None and not _SEEDING.isdisjoint(code.co_names)

    @property
    def software(self) -> dict[str, str]:
        return {}

    def data(self, sample: Sample, position: int) -> Any:
        return data_set(sample, position)

    def bound(self, options: Mapping[str, Any], read: Mapping[str, Any]) -> Callable[..., Any]:
        return partial(self.callable, **options, **read)


@dataclass(frozen=True)
class FileFunction(_PythonFunction):
    """A function named as `file.py:name`. It pickles as the text of its files."""

    use: str
    files: Files
    signature: Signature
    digests: dict[str, str]  # by file

    @classmethod
    def load(cls, file: str, name: str, folder: Path) -> Self:
        files = Files.read(folder / file, folder)
        if name not in (found := signatures(files)):
            functions = (key for key, signature in found.items() if signature.is_function)
            raise InputError(f"{file}: {unknown('function', name, functions)}")
        texts = {file.name: file.text for file in files.files}
        digests = source.digests(texts, files.files[0].name, name)
        return cls(f"{file}:{name}", files, found[name], digests)

    @property
    def callable(self) -> Callable[..., Any]:  # type: ignore[override]
        return getattr(self.files.loaded().module, self.use.rpartition(":")[2])

    @property
    def texts(self) -> dict[str, str]:
        return {file.name: file.text for file in self.files.files}

    def identity(self) -> dict[str, Any]:
        return {"function": self.use.rpartition(":")[2], "files": self.digests}

    def prepare(self, place: str) -> Path | None:
        loaded = self.files.loaded()
        loaded.run.share(loaded.place, place)
        return loaded.working_folder

    def importable(self) -> AbstractContextManager[None]:
        return self.files.loaded().importable()


@dataclass(frozen=True)
class LiveFunction(_PythonFunction):
    """A callable from a script or notebook."""

    callable: Callable[..., Any]

    @property
    def use(self) -> str:
        return f"{IN_PYTHON}:{getattr(self.callable, '__name__', type(self.callable).__name__)}"

    @property
    def signature(self) -> Signature:
        return Signature.of(self.callable)

    @property
    def texts(self) -> dict[str, str]:
        return live_texts(self.callable)

    def identity(self) -> dict[str, Any]:
        return compiled_identity(self.callable)

    def prepare(self, place: str) -> None:
        return None

    def importable(self) -> AbstractContextManager[None]:
        return nullcontext()


def compiled_identity(code: Any) -> dict[str, Any]:
    """A notebook's code has no file, so it is known by its bytecode, which varies with Python."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"python": python, "code": Fingerprint(code).digest}


def live_texts(code: Any) -> dict[str, str]:
    """The text of the user's functions and classes that `code` reaches, where Python has it."""
    texts = []
    for definition in Fingerprint(code).definitions:
        with suppress(OSError, TypeError, SyntaxError):  # it was typed at a prompt, or is compiled
            texts.append(textwrap.dedent(inspect.getsource(definition)))
    return {IN_PYTHON: "\n\n".join(dict.fromkeys(texts))} if texts else {}


@dataclass(frozen=True)
class Call:
    """A function, and where each of its arguments comes from."""

    place: str  # in the design: "population", or "methods.NAME"
    function: UserFunction
    options: dict[str, Any]  # from its table in the design
    reads: tuple[str, ...]  # from the condition
    asks: frozenset[str]  # from simstudy: `rng`, `rngs` or `reps`
    batch: int  # 0 unless it is batched

    @classmethod
    def plan(
        cls,
        place: str,
        function: UserFunction,
        options: Mapping[str, Any],
        known: Iterable[str],
        takes_data: bool,
    ) -> "Call":
        """Match the parameters by name with `options` and the `known` values of a condition."""
        batch = function.signature.batch
        offered = {"rng"} if not batch else {"rngs"} if takes_data else {"rng", "reps"}
        named, takes_any = function.signature.named(takes_data)
        if batch and takes_data and "rng" in named:
            raise InputError("a batched method takes `rngs`, one generator for each replication")
        if batch and not takes_data and "reps" not in named:
            raise InputError("a batched generator needs the parameter `reps`")
        if taken := offered & named.keys() & {*known, *options}:
            raise InputError(f"simstudy gives the parameter '{min(taken)}'; rename the design's")
        if not takes_any and (strange := options.keys() - named.keys()):
            raise InputError(unknown("option", min(strange), named.keys() - offered))
        reads = {name for name, required in named.items() if required or name in known}
        gathers = function.signature.takes_condition and CONDITION not in {*known, *options}
        reads = (reads | {*known} if takes_any or gathers else reads) - offered - options.keys()
        asks = frozenset(offered & named.keys())
        return cls(place, function, dict(options), tuple(sorted(reads)), asks, batch)

    def __getstate__(self) -> bytes:
        return with_users_code(vars(self), [self.options, vars(self.function).get("callable")])

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def bound(self, values: Mapping[str, Any]) -> Callable[..., Any]:
        """The function, with its options and this condition's values filled in."""
        return self.function.bound(self.options, {name: values[name] for name in self.reads})


class OwnPart(Options):
    """A population or method that is a user's function."""

    call: InstanceOf[Call]
    depends: Names = ()  # further files that decide its results
    time_limit: float | None = Field(None, gt=0, allow_inf_nan=False)  # seconds, for one call

    @classmethod
    def of(
        cls, place: str, function: UserFunction, options: dict[str, Any], known: Iterable[str]
    ) -> Self:
        """A key such as `time_limit` is ours, unless the function has a parameter of that name."""
        takes_data = issubclass(cls, Method)
        parameters = function.signature.named(takes_data)[0].keys() - {"estimands"}
        fields = cls.model_fields.keys() - parameters - {"call"}
        ours = {key: options.pop(key) for key in options.keys() & fields}
        return cls(call=Call.plan(place, function, options, known, takes_data), **ours)

    @property
    def is_plain_function(self) -> bool:
        return True

    def names(self) -> set[str]:
        return set(self.call.reads)

    def document(self) -> dict[str, Any]:
        options = to_jsonable_python(self.call.options, fallback=repr)
        ours = self.model_dump(mode="json", exclude={"call"}, exclude_defaults=True)
        return {"use": self.call.function.use} | options | ours

    def identity(self) -> dict[str, Any]:
        call = self.call
        options = {name: Fingerprint(option).digest for name, option in call.options.items()}
        arguments = {"options": options, "reads": list(call.reads), "batch": call.batch}
        return call.function.identity() | arguments

    @contextmanager
    def calls(self, values: Values, is_probe: bool = False) -> Iterator[calling.Caller]:
        """The surroundings in which the function is called in one condition."""
        place, function = self.call.place, self.call.function
        folder = function.prepare(place)
        subject = calling.subject(place, values, self.time_limit, is_probe)
        with function.importable(), calling.calls(subject, folder) as caller:
            yield caller
