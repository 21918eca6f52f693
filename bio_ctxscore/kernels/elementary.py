"""Exponentials and logarithms of float vectors, good to about 1e-7."""

from typing import Any

from bio_ctxscore.kernels.host import inline
from bio_ctxscore.kernels.vector import exponent, floor, mantissa, maximum, minimum, multiply_add, two_to_the

LOG2_E = 1.4426950408889634
_LN2 = 0.6931471805599453
_ROUNDER = 1.5 * 2**23  # Adding it leaves no fraction in single precision.
_SMALLEST_POWER = -60.0  # Keeps products of results clear of slow subnormal numbers.


@inline
def exp2(power: Any) -> Any:
    """2 ** power for power < 127. Anything lower than -60 counts as -60."""
    power = maximum(power, _SMALLEST_POWER)
    whole = floor(power + 0.5)
    x = (power - whole) * _LN2
    series = multiply_add(multiply_add(multiply_add(x, 1 / 720, 1 / 120), x, 1 / 24), x, 1 / 6)
    return multiply_add(multiply_add(multiply_add(series, x, 0.5), x, 1.0), x, 1.0) * two_to_the(whole)


@inline
def rough_exp2(power: Any) -> Any:
    """Like `exp2`, but shorter and good to 4e-6."""
    power = maximum(power, _SMALLEST_POWER)
    whole = (power + _ROUNDER) - _ROUNDER
    x = power - whole
    series = multiply_add(multiply_add(multiply_add(x, 0.00960040, 0.05591689), x, 0.24023718), x, 0.69312199)
    return multiply_add(series, x, 1.0) * two_to_the(whole)


@inline
def _add_log2_of_one_plus(base: Any, fraction: Any) -> Any:
    z = fraction / (fraction + 2.0)  # ln(1 + fraction) = 2 artanh(z)
    square = z * z
    series = multiply_add(multiply_add(multiply_add(square, 1 / 13, 1 / 11), square, 1 / 9), square, 1 / 7)
    series = multiply_add(multiply_add(multiply_add(series, square, 1 / 5), square, 1 / 3), square, 1.0)
    return multiply_add(series * z, 2 / _LN2, base)


@inline
def log2(value: Any) -> Any:
    """The logarithm of positive normal numbers."""
    whole = exponent(value)
    return _add_log2_of_one_plus(whole, mantissa(value) - 1.0)


@inline
def rough_log2(value: Any) -> Any:
    """Like `log2`, but without a division and good to 2e-5."""
    whole = exponent(value)
    x = mantissa(value) - 1.0
    series = multiply_add(multiply_add(multiply_add(x, 0.04393330, -0.18985207), x, 0.41158788), x, -0.70726795)
    return multiply_add(multiply_add(series, x, 1.44159520), x, whole + 0.00001421)


@inline
def log2_of_sum(a: Any, b: Any) -> Any:
    """log2(2 ** a + 2 ** b). Either or both may be -inf."""
    high = maximum(a, b)
    return _add_log2_of_one_plus(high, exp2(minimum(a, b) - maximum(high, -1e30)))
