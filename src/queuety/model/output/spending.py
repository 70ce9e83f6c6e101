"""Amounts of spending. They are added as decimals, so that ten of 0.1 make exactly 1."""

from decimal import Context, Decimal
from numbers import Integral, Real

from msgspec import Struct

from queuety.model.stored_json import decode_or

ZERO = Decimal(0)

_MOST = 10**15
_EXACT = Context(prec=50)  # an app may have set its thread's own context to round to cents

plus, minus = _EXACT.add, _EXACT.subtract


class Spending(Struct, omit_defaults=True):
    """Of one job. The names of these fields are stored."""

    own: Decimal = ZERO
    of_children: Decimal = ZERO

    @property
    def total(self) -> Decimal:
        return plus(self.own, self.of_children)


def stored_spending(stored: bytes | None) -> Spending:
    found = decode_or(stored, Spending, Spending()) if stored else Spending()
    return found if found.own.is_finite() and found.of_children.is_finite() else Spending()


def amount(value: object) -> Decimal:
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        exact = str(int(value) if isinstance(value, Integral) else float(value))
        number = value if isinstance(value, Decimal) else Decimal(exact)
        if number.is_finite() and 0 <= number <= _MOST:
            return number.copy_abs()
    raise ValueError(f"must be a number from 0 to {_MOST:,}")


def cap(value: object) -> int | float:
    return as_number(amount(value))


def as_number(units: Decimal) -> int | float:
    """As users are given it."""
    return int(units) if units == int(units) else float(units)
