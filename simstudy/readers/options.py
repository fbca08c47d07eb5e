"""The options of everything that reads a data file."""

import re
import sys
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from pydantic import field_validator

from simstudy.core.errors import InputError
from simstudy.core.settings import Settings


class FileOptions(Settings):
    """What a file cannot say about itself."""

    sheet: str | None = None
    na: tuple[str, ...] = ()  # each VALUE or COLUMN=VALUE; an empty value: there are no others
    names: tuple[str, ...] = ()
    skip: str = ""  # ranges of lines, as in "1-3,62-"
    encoding: str | None = None

    @field_validator("na", mode="before")
    @classmethod
    def _values(cls, given: Any) -> tuple[str, ...]:
        if isinstance(given, dict):
            return tuple(f"{name}={item}" for name in given for item in _items(given[name]) or [""])
        return () if given is None else tuple(_items(given) or [""])

    @field_validator("names", mode="before")
    @classmethod
    def _names(cls, given: Any) -> tuple[str, ...]:
        if isinstance(given, str):
            given = given.split("," if "," in given else None)
        return () if given is None else tuple(str(name).strip() for name in given)

    @field_validator("skip", mode="before")
    @classmethod
    def _ranges(cls, given: Any) -> str:
        if isinstance(given, Integral | str) and str(given).strip().isdecimal():
            return f"1-{int(given)}" if int(given) else ""
        ranges = []
        for item in filter(None, [] if given is None else _items(given)):
            match = re.fullmatch(r"([1-9][0-9]*)(?:[-:]([0-9]*))?", item)
            if not match or (match[2] and int(match[2]) < int(match[1])):
                raise InputError(
                    f"expected a count, or lines as in 2-3 or 2,3 or 62-, not '{item}'"
                )
            ranges.append(f"{match[1]}-{match[1] if match[2] is None else match[2]}")
        return ",".join(ranges)

    @field_validator("encoding")
    @classmethod
    def _known(cls, given: str | None) -> str | None:
        try:
            b"text".decode(given or "utf-8", "replace")
        except (LookupError, ValueError):
            raise InputError(f"unknown encoding '{given}'; try utf-8, cp1251 or gbk") from None
        return given

    @property
    def skipped(self) -> list[slice]:
        """The positions, from 0, of the lines to leave out."""
        ranges = (item.split("-") for item in self.skip.split(",") if item)
        return [slice(int(first) - 1, int(last or sys.maxsize)) for first, last in ranges]

    def for_file(self) -> dict[str, Any]:
        """The options that are set, without any that a subclass adds."""
        return self.model_dump(include=set(FileOptions.model_fields), exclude_defaults=True)


def file_options(options: dict[str, Any]) -> dict[str, Any]:
    """Take the options for reading a file out of `options`, and return those that are set."""
    taken = {name: options.pop(name) for name in FileOptions.model_fields if name in options}
    return FileOptions(**taken).for_file()


def _items(given: Any) -> list[str]:
    if isinstance(given, str):
        given = given.split(",")
    return [str(item).strip() for item in (given if isinstance(given, Iterable) else [given])]
