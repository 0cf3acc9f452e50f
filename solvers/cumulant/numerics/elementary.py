"""exp and log for kernels, as polynomials: a call to the C library's would keep a loop from being vectorised."""

import math

import numpy as np

from cumulant.numerics.kernels import inner

_LOG_2 = math.log(2)
_VANISHING = -1023 * _LOG_2  # here the exponent's bits are all 0
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(1, 13))
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(12))
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@inner
def _series(c: tuple[float, ...], x: float) -> float:
    """Twelve terms by Estrin's scheme, which has a shorter chain of dependent steps than Horner's."""
    square = x * x
    fourth = square * square
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * square
    middle = c[4] + c[5] * x + (c[6] + c[7] * x) * square
    high = c[8] + c[9] * x + (c[10] + c[11] * x) * square
    return low + (middle + high * fourth) * fourth


@inner
def exp(x: float) -> float:
    """For x up to 709, right to a few roundings of x and of the result. It is 0 below -709, and for NaN."""
    x = x if x > _VANISHING else _VANISHING
    power = np.floor(x * (1 / _LOG_2) + 0.5)
    rest = x - power * _LOG_2
    bits = np.float64(power + (2.0**52 + 1023)).view(np.int64) << 52
    return (1 + rest * _series(_EXP_SERIES, rest)) * np.int64(bits).view(np.float64)


@inner
def twice_atanh(z: float) -> float:
    """log((1 + z) / (1 − z)): to 13 digits for |z| up to 1/3, and to a few roundings up to 0.2."""
    return z * _series(_ATANH_SERIES, z * z)


@inner
def log(x: float) -> float:
    """For a finite, normal x > 0, right to a few roundings."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52  # leaves a mantissa between √½ and √2
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    return twice_atanh((mantissa - 1) / (mantissa + 1)) + np.int32(power) * _LOG_2
