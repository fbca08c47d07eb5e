"""Validated, frozen settings whose complaints are InputErrors."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from simstudy.core.errors import InputError, unknown


def listed(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
"""A list of texts, or one without the brackets."""

AnyCase = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
"""Takes a choice in capitals too, as lavaan writes them."""


class Settings(BaseModel):
    """Fields given by keyword, as a TOML table or a Python call gives them."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(self._first_complaint(error)) from None

    @classmethod
    def _first_complaint(cls, error: ValidationError) -> str:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        problem = min(error.errors(), key=lambda p: p["type"] != "extra_forbidden")
        place = ".".join(str(key) for key in problem["loc"] if not _names_a_type(key))
        if problem["type"] == "extra_forbidden":
            return unknown("key", place, cls.model_fields)
        if problem["type"] == "missing":
            return f"'{place}' is missing"
        cause = problem.get("ctx", {}).get("error")
        message = cause or f"{problem['msg'].replace('Input', 'it')}, not {problem['input']!r:.80}"
        return f"{place}: {message}" if place else str(message)


def _names_a_type(key: str | int) -> bool:
    """Pydantic adds the member of a union that it tried to an error's place."""
    return key in ("bool", "int", "float", "str") or "[" in str(key)
