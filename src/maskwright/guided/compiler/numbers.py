"""Builds regular expressions for the JSON numbers in a range.

A text matches only if it is in range both as an exact decimal and after rounding to a float. Digit runs are bounded and
every value is finite.
"""

import math
import sys
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from maskwright.guided.compiler.expressions import (
    ANY_CHAR,
    NOTHING,
    Expr,
    all_of,
    alt,
    cat,
    chars,
    multiple_of,
    negate,
    optional,
    recurring,
    repeat,
)

Number = int | Fraction
Bound = tuple[Number, bool] | None
"""(value, whether it is exclusive), or None for no bound."""

MAX_DIGITS = 24
"""The most digits on each side of the decimal point, unless a bound needs more."""

MAX_MODULUS = 10_000
"""The largest `multipleOf`, with powers of ten removed, whose remainder the core tracks digit by digit."""

_FLOAT_DIGITS = 15  # decimal digits that survive a round trip through a double
_LARGEST, _SMALLEST = Decimal(repr(sys.float_info.max)), Decimal(repr(math.ulp(0)))
_LOWEST = -_LARGEST
_DIGIT = chars([(0x30, 0x39)])
_DIGITS = repeat(_DIGIT)
_SHORT = repeat(ANY_CHAR, 0, _FLOAT_DIGITS + 1)


def exact(value: int | float) -> Number:
    """Returns the decimal that the schema states: 0.1 becomes 1/10, not the nearest double."""
    return value if isinstance(value, int) else Fraction(repr(value))


def parsed(value: Number) -> Number:
    """Returns the value after JSON parsing. From 2**53 on, a float may round to another integer."""
    return value if isinstance(value, int) or abs(value) < 2**53 else Fraction(float(value))


def integers(low: Bound, high: Bound) -> Expr:
    return _integers(*integer_ends(low, high))


@lru_cache(maxsize=1024)
def _integers(first: int | None, last: int | None) -> Expr:
    reach = 10 ** max(MAX_DIGITS, len(str(max(first or 0, -(last or 0), 0)))) - 1
    first, last = -reach if first is None else max(first, -reach), reach if last is None else min(last, reach)
    return recurring(alt(_naturals(max(first, 0), last), cat("-", _naturals(max(-last, 1), -first))))


def integer_ends(low: Bound, high: Bound) -> tuple[int | None, int | None]:
    return low and _first_integer(*low), high and -_first_integer(-high[0], high[1])


def numbers(low: Bound, high: Bound, exponents: bool = True) -> Expr:
    first = _first_float(*low) if low else _LOWEST
    last = -_first_float(-high[0], high[1]) if high else _LARGEST
    return alt(integers(low, high), _floats(first, last, exponents))


@lru_cache(maxsize=1024)
def _floats(first: Decimal, last: Decimal, exponents: bool) -> Expr:
    zero = Decimal(0)
    positive = _fractions(max(first, zero), last, exponents)
    negative = _fractions(max(-last, zero), -first, exponents) if first < 0 else NOTHING
    return recurring(alt(positive, cat("-", negative)))


def stepped(low: Bound, high: Bound, step: Number | None, avoided: tuple[Number, ...], whole: bool) -> Expr:
    """The numbers in a range that are multiples of `step`, and of none of the `avoided` steps."""
    terms = [negate(_multiples(other)) for other in avoided]
    if step is not None and not (whole and step == 1):
        terms.append(_multiples(step))
    if whole:
        return all_of(integers(low, high), *terms)
    return all_of(numbers(low, high, False), _SHORT, *terms) if terms else numbers(low, high)


def can_follow(low: Bound, high: Bound, steps: list[Number], whole: bool) -> bool:
    """Whether `stepped` can enforce `steps` in this range within the digit limits and `MAX_MODULUS`."""
    reach = max(abs(Fraction(size)) for size in (nearest_zero(low, high), *steps, 1))
    # for a single value, the width is one unit of its last digit
    width = low and high and (high[0] - low[0] or Fraction(1, 10 ** _places(low[0])))
    is_wide = whole or not width or width * 10 ** (_FLOAT_DIGITS - 3) > reach
    is_near = reach < 10 ** ((MAX_DIGITS if whole else _FLOAT_DIGITS) - 2)
    return is_wide and is_near and all(modulus(step) <= MAX_MODULUS for step in steps)


def nearest_zero(low: Bound, high: Bound) -> Number:
    above = max(low[0], parsed(low[0]), 0) if low else 0
    return min(high[0], parsed(high[0]), above) if high else above


def canonical(spellings: Expr) -> Expr:
    """Restricts `spellings` to one text per value, so that different texts are different numbers."""
    fraction = cat(".", _DIGITS, chars([(0x31, 0x39)]))
    return all_of(spellings, cat(optional("-"), _DIGITS, optional(fraction)), _SHORT)


def spell(value: Number) -> str:
    if value.denominator == 1 and (isinstance(value, int) or abs(value) < 2**53):
        return str(value.numerator)
    return repr(float(value))


def modulus(step: Number) -> int:
    return int(str(step.numerator * 10 ** _places(step) // step.denominator).rstrip("0"))


def _places(step: Number) -> int:
    return next(places for places in range(400) if 10**places % step.denominator == 0)


def _multiples(step: Number) -> Expr:
    """Matches the multiples of `step` that are written without an exponent."""
    options = []
    for places in range(min(_places(step), MAX_DIGITS) + 1):
        unit = str((step * 10**places).numerator)  # what the digits, without the point, must be a multiple of
        zeros = len(unit) - len(unit.rstrip("0"))
        fraction = cat(".", repeat(_DIGIT, places, places)) if places else ""
        digits = all_of(cat(_DIGITS, fraction), multiple_of(int(unit.rstrip("0"))))
        if zeros:  # only when `places` is 0
            digits = alt(cat(digits, "0" * zeros), "0")
        options.append(cat(digits, repeat("0") if places else optional(cat(".", repeat("0")))))
    return cat(optional("-"), alt(*options))


def _first_integer(value: Number, is_open: bool) -> int:
    highest = max(value, parsed(value))
    return math.floor(highest) + 1 if is_open else math.ceil(highest)


@lru_cache(maxsize=1024, typed=True)  # 1e23 and 10**23 are equal here, but a parser reads them differently
def _first_float(value: Number, is_open: bool) -> Decimal:
    """Returns the smallest decimal from which all texts meet a lower bound, both exactly and as floats."""
    if value < -sys.float_info.max:
        return _LOWEST
    nearest = float(min(value, sys.float_info.max))
    while nearest < math.inf:
        readings = (Fraction(repr(nearest)), Fraction(nearest)) if isinstance(value, int) else (exact(nearest),)
        if min(readings) > value or (min(readings) == value and not is_open):
            break
        nearest = math.nextafter(nearest, math.inf)
    return Decimal(repr(nearest))


def _digits(low: str, high: str | None, least: int, most: int) -> Expr:
    """Matches `least` to `most` digits whose value as a decimal fraction is between 0.`low` and 0.`high`."""
    low = low.rstrip("0")
    if not low and (high is None or high.startswith("9" * most)):
        return repeat(_DIGIT, least, most)
    if not low and high is not None and not high.strip("0"):
        return repeat("0", least, most)
    if not most:
        return NOTHING
    first, last = int(low[:1] or 0), 9 if high is None else int(high[:1] or 0)
    rest = max(least - 1, 0), most - 1
    high_rest = None if high is None else high[1:]
    options: list[Expr] = [] if least or low else [""]
    if first == last:
        return alt(*options, cat(str(first), _digits(low[1:], high_rest, *rest)))
    options += [cat(str(first), _digits(low[1:], None, *rest)), cat(str(last), _digits("", high_rest, *rest))]
    if last - first > 1:
        options.append(cat(chars([(0x31 + first, 0x2F + last)]), repeat(_DIGIT, *rest)))
    return alt(*options)


def _naturals(first: int, last: int) -> Expr:
    if first > last:
        return NOTHING
    low, high = str(first), str(last)
    if len(low) == len(high):
        return _digits(low, high, len(low), len(low))
    between = cat(chars([(0x31, 0x39)]), repeat(_DIGIT, len(low), len(high) - 2))
    longest = _digits("1", high, len(high), len(high))
    return alt(_digits(low, None, len(low), len(low)), between if len(high) - len(low) > 1 else NOTHING, longest)


def _fractions(low: Decimal, high: Decimal, exponents: bool) -> Expr:
    """The numbers from `low` to `high`, neither negative, that have a point or an exponent."""
    if low > high:
        return NOTHING
    plain = _pointed(low, min(high, Decimal("9" * MAX_DIGITS + "." + "9" * MAX_DIGITS)), needs_point=True)
    return alt(plain, _scientific(max(low, _SMALLEST), high)) if exponents else plain


def _pointed(low: Decimal, high: Decimal, needs_point: bool) -> Expr:
    def tail(low: str, high: str | None) -> Expr:
        fraction = cat(".", _digits(low, high, 1, MAX_DIGITS))
        return fraction if needs_point or low.strip("0") else alt(fraction, "")

    if low > high:
        return NOTHING
    (first, _, low_tail), (last, _, high_tail) = f"{abs(low):f}".partition("."), f"{high.copy_abs():f}".partition(".")
    if first == last:
        return cat(first, tail(low_tail, high_tail))
    between = cat(_naturals(int(first) + 1, int(last) - 1), tail("", None))
    return alt(cat(first, tail(low_tail, None)), between, cat(last, tail("", high_tail)))


def _scientific(low: Decimal, high: Decimal) -> Expr:
    """Matches scientific notation with one digit before the point, as serialisers write it."""

    def band(least: Decimal, most: Decimal, first: int, last: int) -> Expr:
        padding = optional("0")
        upward = cat(optional("+"), padding, _naturals(max(first, 0), last))
        downward = cat("-", padding, _naturals(max(-last, 1), -first))
        return cat(_pointed(least, most, needs_point=False), alt("e", "E"), alt(upward, downward))

    if low > high:
        return NOTHING
    first, last = low.adjusted(), high.adjusted()
    least, most = low.scaleb(-first), high.scaleb(-last)
    if first == last:
        return band(least, most, first, last)
    one, almost_ten = Decimal(1), Decimal("9." + "9" * MAX_DIGITS)
    between = band(one, almost_ten, first + 1, last - 1)
    return alt(band(least, almost_ten, first, first), between, band(one, most, last, last))
