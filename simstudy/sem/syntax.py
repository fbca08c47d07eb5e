"""Read lavaan model syntax into terms and definitions. What is not supported is refused."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import NAME, NUMBER, Expression, parse
from simstudy.core.model_expansion import expand_model, model_varies, templates
from simstudy.core.statements import MAX_LENGTH, Place, split, statements
from simstudy.core.statements import canonical as canonical

MAX_TERMS = 20_000
MAX_VARIABLES = 200

CONSTANT = "1"
"""The right-hand side of an intercept."""

_OPERATOR = re.compile(r"=\s*~|~\s*\*\s*~|~\s*~|~=|<~|<-|:\s*=|==|:~|[~<>|%:]")
_UNSUPPORTED = {
    "~*~": "scaling factors (~*~) are not supported",
    "<~": "composites (<~) are not supported",
    "<-": "give just the model's lines, without R's assignment (<-) and quotes; define with :=",
    "~=": "loadings are written with =~",
    "==": "constraints (==) are not supported; share a label to make parameters equal",
    "<": "inequality constraints (<) are not supported",
    ">": "inequality constraints (>) are not supported; if this is R's prompt, delete it",
    "|": "thresholds (|) are not supported",
    "%": "group weights (%) are not supported",
    ":": "blocks (group:, level:) and interactions (:) are not supported",
    ":~": "priors (:~) are not supported",
}
_MODIFIER_CURES = {
    "start": "leave it out, since starting values are computed",
    "equal": "give the parameters the same label, as in a*x2",
    "label": "write the label itself, as in a*x2",
    "fixed": "write the value itself, as in 0.5*x2",
    "rep": "write an item for each group, as in c(a, a)*x2",
    "as.numeric": "write the value or NA itself",
    "efa": "write each latent variable's loadings",
} | dict.fromkeys(("lower", "upper", "prior", "rv"), "leave it out")
# Why a text is not a variable's name. The first pattern that is found in it gives the cause.
_NOT_A_NAME = {
    r"^$": "a variable's name is missing; is there a stray + or *?",
    r"```": "delete the code fence (```)",
    r"^([\w.]+ *= *)?['\"]|['\"]$": "give just the model's lines, without R's quotes",
    r"\\n": "start a new line in place of \\n",
    r":": "interactions (:) are not supported; put the product in a column of the data",
    _OPERATOR.pattern: "a second operator; does the line before end with a stray + or *?",
    r"\?": "starting values (?) are not supported; leave them out, since they are computed",
    r"-\s*1$": "to fix an intercept at 0, write y ~ 0*1",
    rf"^{NUMBER}$": "expected a variable's name; a value goes before it, as in 0.5*x or 0.5*1",
    r"^\.|`": "a name starts with a letter or _, and holds only those, digits and points",
    r"\(": "expected a variable's name; write each term out, without brackets or functions",
    r"\w\s*-\s*\w": "write out each variable, joined with +; a column a-b is called a_b",
    r"\w[\s,]+\w": "join variables with +; a column 'a b' is called a_b",
}


class Term(NamedTuple):
    """`lhs op modifier*rhs`. A modifier has one item for all groups, or one for each.

    An item is the text of an expression, a label, or `NA`.
    """

    lhs: str
    op: str  # "=~", "~" or "~~"; an intercept is "~" on CONSTANT
    rhs: str
    modifiers: tuple[tuple[str, ...], ...]
    place: Place


@dataclass(frozen=True)
class Syntax:
    terms: tuple[Term, ...]
    definitions: dict[str, Expression]  # the `:=` lines


@lru_cache(maxsize=64)
def read(text: str) -> Syntax:
    """Parse a model, or raise an InputError that points at the mistake."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a model may have {MAX_LENGTH:,} characters, not {len(text):,}")
    if model_varies(text):
        text = expand_model(text, {})
    terms: list[Term] = []
    definitions: dict[str, Expression] = {}
    for place in statements(text):
        match = _OPERATOR.search(place.text)
        if match is None:
            place.fail(f"expected one of the operators =~, ~, ~~ and :={_likely_cause(place)}")
        op = "".join(match[0].split())
        if op in _UNSUPPORTED:
            place.part(*match.span()).fail(_UNSUPPORTED[op])
        left, right = place.part(0, match.start()), place.part(match.end())
        if op == ":=":
            if _name(left) in definitions:
                left.fail(f"'{left.text}' is defined twice")
            definitions[left.text] = _expression(right)
            continue
        *leading, last = split(right, "+")
        parts = [*(part for part in leading if part.text), last]  # a + may end a line and start one
        for lhs in split(left, "+"):
            terms += [_term(_name(lhs), op, part) for part in parts]
            if len(terms) > MAX_TERMS:
                raise InputError(f"a model may have {MAX_TERMS:,} terms")
    if not terms:
        raise InputError("the model is empty")
    if len({name for term in terms for name in (term.lhs, term.rhs)} - {CONSTANT}) > MAX_VARIABLES:
        raise InputError(f"a model may have {MAX_VARIABLES} variables")
    return Syntax(tuple(terms), definitions)


def check_syntax(text: str) -> None:
    """Raise at a mistake. Of a model that reads a design's values, only the clauses can be read."""
    if not any(statement.names() for statement in templates(text)):
        read(text)


def _name(place: Place) -> str:
    if re.fullmatch(NAME, place.text):
        return place.text
    _refuse_unsupported_modifier(place)
    for pattern, cause in _NOT_A_NAME.items():
        if re.search(pattern, place.text):
            place.fail(cause)
    place.fail(f"expected a variable's name{_likely_cause(place)}")


def _likely_cause(place: Place) -> str:
    """A hint at why the statement is not lavaan syntax, or an empty string."""
    if odd := re.search(r"[^\w\t -~]", place.text):
        return f"; retype or delete the {unicodedata.name(odd[0], 'control character')}"
    if re.search(r"\s(BY|ON|WITH)\s", place.text, re.IGNORECASE):
        return "; Mplus's BY, ON and WITH are =~, ~ and ~~, with + between the variables"
    if re.search(r"^```|['\"]$", place.text):
        return "; give just the model's lines, without quotes or a code fence around them"
    if re.fullmatch(NAME, place.text):
        return "; to continue a statement, end the line before with +"
    return ""


def _refuse_unsupported_modifier(place: Place) -> None:
    if (call := re.match(rf"({NAME})\s*\(", place.text)) and call[1] in _MODIFIER_CURES:
        place.fail(f"the modifier {call[1]}() is not supported; {_MODIFIER_CURES[call[1]]}")


def _expression(place: Place) -> Expression:
    with located(f"line {place.line}"):
        return parse(place.text)


def _term(lhs: str, op: str, place: Place) -> Term:
    *modifiers, variable = split(place, "*")
    if op == "=~" and variable.text == "0":
        variable.fail("a latent variable needs an indicator; for a phantom one, write f =~ 0*x")
    if op == "~" and place.text == "0":  # as in R's formulas: no intercept
        return Term(lhs, op, CONSTANT, (("0",),), place)
    rhs = CONSTANT if op == "~" and variable.text == CONSTANT else _name(variable)
    if rhs == lhs and op != "~~":
        variable.fail(f"'{lhs}' cannot depend on itself")
    if len(modifiers) > 1 and any(map(_subtracts, modifiers)):  # 1 - r*r*y is not (1 - r)*r*y
        place.fail("put a difference in brackets, as in (1 - r*r)*y, and join terms with +")
    return Term(lhs, op, rhs, tuple(map(_modifier, modifiers)), place)


def _subtracts(place: Place) -> bool:
    """Whether a minus outside brackets follows an operand, and so is a subtraction."""
    return any(re.search(r"[\w.)]$", part.text) for part in split(place, "-")[:-1])


def _modifier(place: Place) -> tuple[str, ...]:
    _refuse_unsupported_modifier(place)
    vector = re.fullmatch(r"c\s*\((.*)\)", place.text)
    items = split(place.part(*vector.span(1)), ",") if vector else [place]
    texts = []
    for item in items:
        quoted = re.fullmatch(rf"""(["'])({NAME})\1""", item.text)
        if not quoted and re.fullmatch(r"""(["'])[^"']*\1|\.[^\W\d][\w.]*""", item.text):
            item.fail("a label starts with a letter or _, and holds only those, digits and points")
        texts.append(quoted[2] if quoted else _expression(item).text)
    return tuple(texts)
