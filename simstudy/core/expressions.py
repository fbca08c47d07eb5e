"""Arithmetic on names: one small language for derived values, modifiers and `:=`.

Text is parsed once into postfix steps. They run on numbers or arrays, and can carry
derivatives along for the delta method.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, NoReturn

import numpy as np

from simstudy.core.errors import InputError, pointing, unknown

MAX_LENGTH = 10_000
MAX_NESTING = 50

NAME = r"[^\W\d][\w.]*"
NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
STANDARDISED = r"std\s*\(([^()]*)\)"  # one name: a parameter or a defined quantity, standardised
_NAMED, _TEXT = rf"(?P<name>{STANDARDISED}|{NAME})", r"""(?P<text>"[^"]*"|'[^']*')"""
TOKEN = re.compile(rf"(?P<number>{NUMBER})|{_NAMED}|{_TEXT}|(?P<symbol>\*\*|[<>=!]=|&&|\|\||\S)")
_TEXT_COMPARISONS = rf"(?<![\w.]){_NAMED}\s*[=!]=\s*{_TEXT}", rf"{_TEXT}\s*[=!]=\s*{_NAMED}"
_SPELLINGS = {"**": "^", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
CONSTANTS = {"pi": math.pi, "true": True, "false": False}

# What word processors, PDF files and East Asian keyboards put in place of plain characters.
_TYPESET = {
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    "~": "\u02dc\u2053\u223c\u301c",
    "*": "\u00d7\u2217\u22c5",
    "^": "\u02c6",
    "'": "\u2018\u2019",
    '"': "\u201c\u201d\u201e",
    ":=": "\u2254",
    "<=": "\u2264",
    ">=": "\u2265",
    "!=": "\u2260",
    " ": "\u00a0\u2009\u202f\u3000",
    "": "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff",
}
_TYPED = {ord(character): plain for plain, typeset in _TYPESET.items() for character in typeset}
_TYPED |= {  # ligatures, and full-width punctuation
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (*range(0xFB00, 0xFB07), *range(0xFF01, 0xFF5F))
    if code < 0xFF00 or not chr(code).isalnum()
}


class Function(NamedTuple):
    arity: int
    apply: Callable[..., Any]
    slopes: Callable[..., tuple[Any, ...]] | None = (
        None  # None for a step function, whose slope is 0
    )
    takes_text: bool = False


def _equal(x: Any, y: Any) -> Any:
    if isinstance(x, str) or isinstance(y, str):
        return x == y
    return abs(1.0 * x - y) <= 1e-12 * np.maximum(abs(x), abs(y))  # so that 0.1 * 3 == 0.3


def _pnorm(x: Any) -> Any:
    from scipy.special import ndtr

    return ndtr(x)


def _qnorm(p: Any) -> Any:
    from scipy.special import ndtri

    return ndtri(p)


def _dnorm(x: Any) -> Any:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _choose(test: Any, yes: Any, no: Any) -> Any:
    return np.where(test, yes, no) if np.ndim(test) else yes if test else no


_power = np.float_power
_OPERATORS = {
    "+": Function(2, lambda x, y: 1.0 * x + y, lambda x, y: (1.0, 1.0)),
    "-": Function(2, lambda x, y: 1.0 * x - y, lambda x, y: (1.0, -1.0)),
    "*": Function(2, lambda x, y: 1.0 * x * y, lambda x, y: (y, x)),
    "/": Function(2, np.divide, lambda x, y: (np.divide(1, y), np.divide(-x, y * y))),
    "^": Function(2, _power, lambda x, y: (y * _power(x, y - 1), _power(x, y) * np.log(x))),
    "negate": Function(1, lambda x: -1.0 * x, lambda x: (-1.0,)),
    "<": Function(2, np.less),
    "<=": Function(2, np.less_equal),
    ">": Function(2, np.greater),
    ">=": Function(2, np.greater_equal),
    "==": Function(2, _equal, takes_text=True),
    "!=": Function(2, lambda x, y: np.logical_not(_equal(x, y)), takes_text=True),
    "and": Function(2, np.logical_and),
    "or": Function(2, np.logical_or),
    "not": Function(1, np.logical_not),
}
FUNCTIONS = {
    "sqrt": Function(1, np.sqrt, lambda x: (0.5 / np.sqrt(x),)),
    "exp": Function(1, np.exp, lambda x: (np.exp(x),)),
    "log": Function(1, np.log, lambda x: (np.divide(1, x),)),
    "abs": Function(1, np.abs, lambda x: (np.sign(x),)),
    "tanh": Function(1, np.tanh, lambda x: (1 - np.tanh(x) ** 2,)),
    "atanh": Function(1, np.arctanh, lambda x: (np.divide(1, 1 - x * x),)),
    "pnorm": Function(1, _pnorm, lambda x: (_dnorm(x),)),
    "qnorm": Function(1, _qnorm, lambda p: (1 / _dnorm(_qnorm(p)),)),
    "round": Function(1, np.rint),
    "floor": Function(1, np.floor),
    "ceiling": Function(1, np.ceil),
    "min": Function(2, np.minimum, lambda x, y: (1.0 * (x <= y), 1.0 * (x > y))),
    "max": Function(2, np.maximum, lambda x, y: (1.0 * (x >= y), 1.0 * (x < y))),
    "ifelse": Function(
        3, _choose, lambda test, x, y: (0.0, 1.0 * (test != 0), 1.0 * (test == 0)), takes_text=True
    ),
}
_BINDING = {"or": 1, "and": 2, "+": 5, "-": 5, "*": 6, "/": 6, "^": 8}
_BINDING |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 4)
_HINTS = {
    "=": "; write == to compare",
    ",": "; write decimals with a point",
    "L": "; write whole numbers without R's L",
}
_NOT, _COMPARISON, _SIGN = 3, 4, 7


class Step(NamedTuple):
    kind: str  # "value", "name" or "call"; while parsing also "number", "text", "symbol", "end"
    what: Any
    start: int
    end: int


@dataclass(frozen=True)
class Expression:
    """Parsed arithmetic. `names` are the names that it reads, in order of appearance."""

    text: str
    names: tuple[str, ...]
    steps: tuple[Step, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    def check(self, known: Iterable[str]) -> None:
        """Raise at the first name that is not `known`."""
        known = list(known)
        for step in self.steps:
            if step.kind == "name" and step.what not in known and step.what not in CONSTANTS:
                self._fail(unknown("name", step.what, known), step)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """The value, given a number, text or array for each name. May be NaN or infinite."""
        return self.differentiate(values, {})[0]

    @np.errstate(all="ignore")
    def differentiate(
        self, values: Mapping[str, Any], gradients: Mapping[str, dict[Any, Any]]
    ) -> tuple[Any, dict[Any, Any]]:
        """The value and its gradient, by the chain rule from the names' own `gradients`.

        A gradient maps each underlying quantity to a partial derivative, and omits zeros.
        """
        stack: list[tuple[Any, dict[Any, Any]]] = []
        for step in self.steps:
            if step.kind == "value":
                stack.append((step.what, {}))
            elif step.kind == "name":
                if step.what not in values and step.what not in CONSTANTS:
                    self.check(values)
                value = values[step.what] if step.what in values else CONSTANTS[step.what]
                stack.append((value, gradients.get(step.what, {})))
            else:
                arguments = stack[-step.what.arity :]
                stack[-step.what.arity :] = [self._call(step, *zip(*arguments, strict=True))]
        return stack[0]

    def _call(
        self, step: Step, values: tuple[Any, ...], gradients: tuple[dict[Any, Any], ...]
    ) -> tuple[Any, dict[Any, Any]]:
        function = step.what
        texts = [value for value in values if isinstance(value, str)]
        if texts and not function.takes_text:
            self._fail(f"this needs a number, but got the text '{texts[0]}'", step)
        if len(texts) == 1 and len(values) == 2:
            self._fail(f"this compares the text '{texts[0]}' with a number", step)
        # NumPy would compute on truth values in half precision, and on huge integers not at all.
        values = tuple(v if isinstance(v, str | float) else 1.0 * v for v in values)
        gradient: dict[Any, Any] = {}
        if function.slopes and any(gradients):
            for slope, inner in zip(function.slopes(*values), gradients, strict=True):
                for key, partial in inner.items():
                    gradient[key] = gradient.get(key, 0.0) + slope * partial
        return function.apply(*values), gradient

    def _fail(self, message: str, step: Step) -> NoReturn:
        raise InputError(pointing(message, self.text, step.start, step.end))


class Parser:
    """Precedence climbing, with R's rules: -a^2 is -(a^2), and a^b^c is a^(b^c)."""

    token = TOKEN

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"an expression may have {MAX_LENGTH:,} characters, not {len(text):,}")
        self.text = text = as_typed(text)
        self.steps: list[Step] = []
        self.tokens = [Step("end", "", len(text), len(text))]
        for match in reversed(list(self.token.finditer(text))):
            word = _SPELLINGS.get(match[0], match[0])
            kind = "symbol" if word in ("and", "or", "not") else str(match.lastgroup)
            if kind == "name" and re.fullmatch(STANDARDISED, word):
                word = "".join(word.split())
            self.tokens.append(Step(kind, word, *match.span()))

    def parsed(self) -> Expression:
        self.expression(0, 0)
        self.expect("")
        names = dict.fromkeys(step.what for step in self.steps if step.kind == "name")
        return Expression(self.text, tuple(names), tuple(self.steps))

    def fail(self, message: str, token: Step) -> NoReturn:
        raise InputError(pointing(message, self.text, token.start, token.end))

    def take(self, symbol: str) -> bool:
        if found := self.tokens[-1].what == symbol:
            self.tokens.pop()
        return found

    def expect(self, symbol: str) -> None:
        token = self.tokens[-1]
        if not self.take(symbol):
            wanted = f"'{symbol}'" if symbol else "an operator"
            self.fail(f"expected {wanted}{_HINTS.get(token.what, '')}", token)

    def call(self, function: Function, token: Step) -> None:
        self.steps.append(token._replace(kind="call", what=function))

    def expression(self, binding: int, depth: int) -> None:
        if depth > MAX_NESTING:
            self.fail(f"nested more than {MAX_NESTING} deep", self.tokens[-1])
        self.operand(depth)
        previous = 0
        while (strength := _BINDING.get(self.tokens[-1].what, 0)) > binding:
            token = self.tokens.pop()
            if strength == previous == _COMPARISON:
                self.fail("comparisons do not chain; join them with 'and'", token)
            self.expression(strength - 1 if token.what == "^" else strength, depth + 1)
            self.call(_OPERATORS[token.what], token)
            previous = strength

    def operand(self, depth: int) -> None:
        token = self.tokens.pop()
        if token.kind == "number":
            self.steps.append(token._replace(kind="value", what=float(token.what)))
        elif token.kind == "text":
            self.steps.append(token._replace(kind="value", what=token.what[1:-1]))
        elif token.kind == "name" and self.take("("):
            self.function(token, depth)
        elif token.kind == "name":
            self.steps.append(token)
        elif token.what == "(":
            self.expression(0, depth + 1)
            self.expect(")")
        elif token.what in ("-", "+", "not"):
            self.expression(_NOT if token.what == "not" else _SIGN, depth + 1)
            if token.what != "+":
                self.call(_OPERATORS["not" if token.what == "not" else "negate"], token)
        else:
            self.fail("expected a number, a name or '('", token)

    def function(self, token: Step, depth: int) -> None:
        if token.what not in FUNCTIONS:
            self.fail(unknown("function", token.what, FUNCTIONS), token)
        function, count = FUNCTIONS[token.what], self.arguments(depth)
        if count != function.arity:
            self.fail(f"{token.what} takes {function.arity} argument(s), not {count}", token)
        self.call(function, token)

    def arguments(self, depth: int) -> int:
        """Read up to the closing bracket, and count the arguments."""
        count = 0
        while count == 0 or self.take(","):
            self.expression(0, depth + 1)
            count += 1
        self.expect(")")
        return count


def as_typed(text: str) -> str:
    """Pasted text as a keyboard would give it. What stands in plain quotes is left alone."""
    if text.isascii():
        return text
    parts = re.split(_TEXT, text)
    parts[::2] = [unicodedata.normalize("NFC", part.translate(_TYPED)) for part in parts[::2]]
    return "".join(parts)


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Parse `text`, or raise an InputError that points at the mistake."""
    return Parser(text).parsed()


def _texts(settings: Iterable[object]) -> Iterator[str]:
    """The expressions among settings that are numbers, texts, or lists and tables of them."""
    for setting in settings:
        if isinstance(setting, str):
            yield setting
        elif isinstance(setting, Mapping | list | tuple):
            yield from _texts(setting.values() if isinstance(setting, Mapping) else setting)


def names_in(*settings: object) -> set[str]:
    """The names that the settings read."""
    return {name for text in _texts(settings) for name in parse(text).names}


def compared_texts(*settings: object) -> Iterator[tuple[str, str]]:
    """Each name in the settings that is compared with a text, and that text."""
    for text, pattern in product(_texts(settings), _TEXT_COMPARISONS):
        yield from ((m["name"], m["text"][1:-1]) for m in re.finditer(pattern, as_typed(text)))


def number(setting: float | str, values: Mapping[str, Any]) -> float:
    """The finite number that a setting, itself a number or an expression, stands for."""
    value = parse(setting)(values) if isinstance(setting, str) else setting
    if isinstance(value, str):
        raise InputError(f"'{setting}' is the text '{value}', not a number")
    if not math.isfinite(value):
        raise InputError(f"'{setting}' is {value}, not a finite number")
    return float(value)


def count(setting: float | str, values: Mapping[str, Any]) -> int:
    """The whole number, at least 1, that a setting stands for."""
    value = number(setting, values)
    if abs(value - round(value)) > 1e-9 * max(1, value):
        raise InputError(f"'{setting}' is {value:g}, not a whole number; use round()")
    if value < 1:
        raise InputError(f"'{setting}' is {value:g}, but must be at least 1")
    return round(value)
