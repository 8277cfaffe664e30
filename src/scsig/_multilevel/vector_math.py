"""Elementary functions as straight-line arithmetic.

A loop that calls the C library handles one number at a time. With these the compiler fills the CPU's vector
registers, which makes the quadrature several times faster. Both `exp` and `log` are good to about 1e-12.
"""

import math

import numpy as np

from .._parallel import kernel

_LOG_2 = math.log(2)
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
# Between 2⁵² and 2⁵³ the low bits of a float are its integer part, so integers convert without leaving the vectors.
_INTEGER_SHIFT = 2.0**_MANTISSA_BITS
_INTEGER_SHIFT_BITS = int(np.float64(_INTEGER_SHIFT).view(np.int64))
_ONE_BITS = int(np.float64(1).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@kernel
def exp(x: float) -> float:
    """Return eˣ for x below 700, and about 1e-130 for any x below -300."""
    x = max(x, -300.0)
    power = np.floor(x / _LOG_2 + 0.5)
    r = x - power * _LOG_2
    tail = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r / 3628800)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    exponent = np.float64(power + (_INTEGER_SHIFT + _EXPONENT_BIAS)).view(np.int64)
    return series * np.int64(exponent << _MANTISSA_BITS).view(np.float64)


@kernel
def log(x: float) -> float:
    """Return the natural logarithm of a positive, finite x."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits + (_ONE_BITS - _ROOT_HALF_BITS)) >> _MANTISSA_BITS & 0x7FF
    mantissa = np.int64(bits - ((exponent - _EXPONENT_BIAS) << _MANTISSA_BITS)).view(np.float64)
    power = np.floor(np.int64(exponent | _INTEGER_SHIFT_BITS).view(np.float64) - (_INTEGER_SHIFT + _EXPONENT_BIAS))
    z = (mantissa - 1) / (mantissa + 1)
    q = z * z
    return power * _LOG_2 + z * (2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * 2 / 13))))))


@kernel
def log_gamma(x: float) -> float:
    """Return log Γ(x) to 1e-6, from Stirling's series at x + 4."""
    z = x + 4
    stirling = (z - 0.5) * log(z) - z + 0.5 * math.log(2 * math.pi) + (1 / 12 - 1 / (360 * z * z)) / z
    return stirling - log(x * (x + 1) * (x + 2) * (x + 3))


@kernel
def rough_exp(x: np.float32) -> np.float32:
    """Return eˣ to 3e-6 in single precision, twice as many at a time as `exp`, and about 1e-26 for any x below -60."""
    x = max(x, np.float32(-60))
    power = np.floor(x * np.float32(1 / _LOG_2) + np.float32(0.5))
    r = x - power * np.float32(_LOG_2)
    tail = np.float32(1 / 6) + r * (np.float32(1 / 24) + r * np.float32(1 / 120))
    series = np.float32(1) + r * (np.float32(1) + r * (np.float32(1 / 2) + r * tail))
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)
