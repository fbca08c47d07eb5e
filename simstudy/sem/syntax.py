"""Read lavaan syntax into terms, definitions and constraints. What is not supported is refused."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import NAME, NUMBER, STANDARDISED, Expression, parse
from simstudy.core.model_expansion import expand_model, model_varies, templates
from simstudy.core.statements import MAX_LENGTH, Place, split, statements
from simstudy.core.statements import canonical as canonical

MAX_TERMS = 20_000
MAX_VARIABLES = 200
MAX_CONSTRAINTS = 2_000

CONSTANT = "1"
"""The right-hand side of an intercept."""

SCALE, THRESHOLD = "~*~", "|"

_OPERATOR = re.compile(r"=\s*~|~\s*\*\s*~|~\s*~|~=|<~|<-|\|\s*~|:\s*=|[=<>]=|:~|[~<>|%:]")
_UNSUPPORTED = {
    "<~": "composites (<~) are not supported",
    "<-": "give just the model's lines, without R's assignment (<-) and quotes; define with :=",
    "~=": "loadings are written with =~",
    "%": "group weights (%) are not supported",
    ":": "blocks (group:, level:) and interactions (:) are not supported",
    ":~": "priors (:~) are not supported",
}
_RELATIONS = ("==", "<", ">", "<=", ">=")
_SETTINGS = ("start", "lower", "upper", "equal")
_MODIFIER_CURES = {
    "fixed": "write the value itself, as in 0.5*x2",
    "rep": "write an item for each group, as in c(a, a)*x2",
    "as.numeric": "write the value or NA itself",
    "efa": "write each latent variable's loadings",
} | dict.fromkeys(("prior", "rv"), "leave it out")
# Why a text is not a variable's name. The first pattern that is found in it gives the cause.
_NOT_A_NAME = {
    r"^$": "a variable's name is missing; is there a stray + or *?",
    r"```": "delete the code fence (```)",
    r"^([\w.]+ *= *)?['\"]|['\"]$": "give just the model's lines, without R's quotes",
    r"\\n": "start a new line in place of \\n",
    r":": "interactions (:) are not supported; put the product in a column of the data",
    _OPERATOR.pattern: "a second operator; does the line before end with a stray + or *?",
    r"\?": "a starting value goes first, as in 0.5?x2 or start(0.5)*x2",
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
    op: str  # "=~", "~", "~~", THRESHOLD or SCALE; an intercept is "~" on CONSTANT
    rhs: str
    modifiers: tuple[tuple[str, ...], ...]
    place: Place
    settings: tuple[tuple[str, tuple[str, ...]], ...] = ()  # such as ("start", its items)

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.lhs,) if self.op == THRESHOLD or self.rhs == CONSTANT else (self.lhs, self.rhs)


class Relation(NamedTuple):
    """A constraint: `left` equals `right`, or is at least as large."""

    left: Expression
    right: Expression
    is_equality: bool
    place: Place


@dataclass(frozen=True)
class Syntax:
    terms: tuple[Term, ...]
    definitions: dict[str, Expression]  # the `:=` lines
    constraints: tuple[Relation, ...] = ()
    instruments: tuple[tuple[str, tuple[str, ...]], ...] = ()  # the `|~` lines, by outcome


@lru_cache(maxsize=64)
def read(text: str) -> Syntax:
    """Parse a model, or raise an InputError that points at the mistake."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a model may have {MAX_LENGTH:,} characters, not {len(text):,}")
    if model_varies(text):
        text = expand_model(text, {})
    terms: list[Term] = []
    definitions: dict[str, Expression] = {}
    constraints, instruments = [], []
    for place in statements(text):
        left, op, right = _sides(place)
        if op == ":=":
            if _name(left) in definitions:
                left.fail(f"'{left.text}' is defined twice")
            definitions[left.text] = _expression(right)
        elif op in _RELATIONS:
            constraints.append(_relation(left, op, right, place))
        elif op == "|~":
            instruments.append((_name(left), tuple(map(_name, split(right, "+")))))
        else:
            *leading, last = split(right, "+")
            parts = [*(part for part in leading if part.text), last]  # a + may end and start a line
            for lhs in split(left, "+"):
                terms += [_term(_name(lhs), op, part) for part in parts]
                if len(terms) > MAX_TERMS:
                    raise InputError(f"a model may have {MAX_TERMS:,} terms")
    if not terms:
        raise InputError("the model is empty")
    if len({name for term in terms for name in term.variables}) > MAX_VARIABLES:
        raise InputError(f"a model may have {MAX_VARIABLES} variables")
    if len(constraints) > MAX_CONSTRAINTS:
        raise InputError(f"a model may have {MAX_CONSTRAINTS:,} constraints")
    return Syntax(tuple(terms), definitions, tuple(constraints), tuple(instruments))


def _sides(place: Place) -> tuple[Place, str, Place]:
    """A statement's first operator, and what stands on either side of it."""
    match = _OPERATOR.search(place.text)
    if match is None:
        place.fail(f"expected one of the operators =~, ~, ~~ and :={_likely_cause(place)}")
    op = "".join(match[0].split())
    if op in _UNSUPPORTED:
        place.part(*match.span()).fail(_UNSUPPORTED[op])
    if op == ">" and match.start() == 0:
        place.part(*match.span()).fail("if this is R's prompt, delete it")
    return place.part(0, match.start()), op, place.part(match.end())


def _relation(left: Place, op: str, right: Place, place: Place) -> Relation:
    if second := re.search(
        r"[=<>]=|[<>~]", re.sub(STANDARDISED, lambda m: " " * len(m[0]), right.text)
    ):
        right.part(*second.span()).fail("a constraint compares two expressions in labels")
    if numbered := re.search(r"\.p[0-9]+\.", place.text):
        place.part(*numbered.span()).fail("give this parameter a label, and use that")
    larger, smaller = (right, left) if "<" in op else (left, right)
    return Relation(_expression(larger), _expression(smaller), op == "==", place)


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
    settings = []
    if "?" in place.text and len(parts := split(place, "?")) == 2 and parts[0].text:
        settings.append(("start", _items(parts[0])))
        place = parts[1]
    *written, variable = split(place, "*")
    if op == "=~" and variable.text == "0":
        variable.fail("a latent variable needs an indicator; for a phantom one, write f =~ 0*x")
    if op == "~" and place.text == "0":  # as in R's formulas: no intercept
        return Term(lhs, op, CONSTANT, (("0",),), place)
    rhs = CONSTANT if op == "~" and variable.text == CONSTANT else _name(variable)
    if op == THRESHOLD and not re.fullmatch(r"t[1-9][0-9]?", rhs):
        variable.fail("thresholds are named t1, t2 and so on")
    if op == SCALE and rhs != lhs:
        variable.fail(f"a scale factor is written {lhs} ~*~ {lhs}")
    if rhs == lhs and op in ("=~", "~"):
        variable.fail(f"'{lhs}' cannot depend on itself")
    if len(written) > 1 and any(map(_subtracts, written)):  # 1 - r*r*y is not (1 - r)*r*y
        place.fail("put a difference in brackets, as in (1 - r*r)*y, and join terms with +")
    modifiers = []
    for modifier in written:
        call = re.fullmatch(rf"(label|{'|'.join(_SETTINGS)})\s*\((.*)\)", modifier.text)
        argument = modifier.part(*call.span(2)) if call else modifier
        if call and len(split(argument, ",")) > 1:
            argument.fail(f"list the groups' items in c(), as in {call[1]}(c({call[2]}))")
        if call and call[1] == "equal":
            settings.append((call[1], tuple(map(_parameter_name, _elements(argument)))))
        elif call and call[1] != "label":
            settings.append((call[1], _items(argument)))
        else:
            modifiers.append(_items(argument))
    return Term(lhs, op, rhs, tuple(modifiers), place, tuple(settings))


def _subtracts(place: Place) -> bool:
    """Whether a minus outside brackets follows an operand, and so is a subtraction."""
    return any(re.search(r"[\w.)]$", part.text) for part in split(place, "-")[:-1])


def _elements(place: Place) -> list[Place]:
    """The items of `c(a, b)`, or else the one item."""
    vector = re.fullmatch(r"c\s*\((.*)\)", place.text)
    return split(place.part(*vector.span(1)), ",") if vector else [place]


def _parameter_name(item: Place) -> str:
    """The argument of `equal()`, without quotes and spaces. Empty for no parameter."""
    name = "".join(item.text.strip("\"'").split())
    return "" if name == "NA" else name


def _items(place: Place) -> tuple[str, ...]:
    _refuse_unsupported_modifier(place)
    texts = []
    for item in _elements(place):
        quoted = re.fullmatch(rf"""(["'])({NAME})?\1""", item.text)
        if not quoted and re.fullmatch(r"""(["'])[^"']*\1|\.[^\W\d][\w.]*""", item.text):
            item.fail("a label starts with a letter or _, and holds only those, digits and points")
        texts.append((quoted[2] or "NA") if quoted else _expression(item).text)
    return tuple(texts)
