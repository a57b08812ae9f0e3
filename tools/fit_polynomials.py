#!/usr/bin/env python3
"""Prints the polynomial coefficients of the vector math in kernels/src/cpu, lowest power first. Needs mpmath."""

import struct
from typing import Callable, NamedTuple

from mpmath import asin, atan, chebyfit, cos, erf, erfc, erfinv, exp, log1p, mp, mpf, nstr, sin, sqrt, tan, tanh

mp.dps = 50
Function = Callable[[mpf], mpf]


class Fit(NamedTuple):
    name: str
    function: Function
    low: float
    high: float
    float_terms: int
    double_terms: int = 0


def odd_tail(function: Function) -> Function:
    """P, where function(x) = x + x^3 P(x^2)."""
    return lambda z: (function(sqrt(z)) - sqrt(z)) / z**1.5


def erfc_over_gaussian(t: mpf) -> mpf:
    """P, where erfc(x) = exp(-x^2) P(t) and t = (x - 2) / (x + 2)."""
    x = 2 * (1 + t) / (1 - t)
    return erfc(x) * exp(x * x)


def scaled_erfc(t: mpf) -> mpf:
    """P, where erfc(x) = exp(-x^2) (1 + P(t)) / (1 + 2x) and t = (x - 2) / (x + 2)."""
    return erfc_over_gaussian(t) * (1 + 4 * (1 + t) / (1 - t)) - 1


def erfinv_ratio(w: mpf) -> mpf:
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = sqrt(1 - exp(-w))
    return erfinv(x) / x


FITS = [
    Fit("exp", lambda r: (exp(r) - 1 - r) / r**2, -0.3467, 0.3466, 6, 11),
    Fit("log", lambda f: (log1p(f) - f + f * f / 2) / f**3, -0.293, 0.4143, 9),
    Fit("log", odd_tail(mp.atanh), 0, 0.02944, 0, 7),
    Fit("sin", odd_tail(sin), 0, 0.63, 4, 7),
    Fit("cos", lambda z: (cos(sqrt(z)) - 1 + z / 2) / z**2, 0, 0.63, 3, 6),
    Fit("tan", odd_tail(tan), 0, 0.63, 7),
    Fit("tanh", odd_tail(tanh), 0, 0.625**2, 5, 12),
    Fit("asin", odd_tail(asin), 0, 0.25, 6),
    Fit("atan", odd_tail(atan), 0, 1, 9),
    Fit("erf, below 1", lambda z: erf(sqrt(z)) / sqrt(z) - 1, 0, 1, 7, 12),
    Fit("erf, from 1", lambda u: erfc(u + 1) ** 0.125, 0, 3, 10),
    Fit("erf, from 1", erfc_over_gaussian, -1 / 3, 0.5, 0, 17),
    Fit("erfc", scaled_erfc, -1, 0.68, 11),
    Fit("lgamma", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5001, 0, 11),
    Fit("erfinv, centre", lambda u: erfinv_ratio(u + 2.5), -2.5, 2.5, 10),
    Fit("erfinv, tails", lambda u: erfinv_ratio((u + 3) ** 2), -0.77, 1, 10),
]


def show(fit: Fit, terms: int, single: bool) -> None:
    coefficients = chebyfit(fit.function, [fit.low, fit.high], terms)
    error = mpf(0)
    for step in range(1, 50):
        x = fit.low + (fit.high - fit.low) * mpf(step) / 50
        error = max(error, abs(mp.polyval(coefficients, x) - fit.function(x)))
    numbers = [float(value) for value in reversed(coefficients)]
    texts = [f"{struct.unpack('f', struct.pack('f', value))[0]:.9g}" if single else repr(value) for value in numbers]
    print(f"{fit.name} ({'float' if single else 'double'}, error {nstr(error, 2)}): {', '.join(texts)}")


def main() -> None:
    for fit in FITS:
        for terms, single in ((fit.float_terms, True), (fit.double_terms, False)):
            if terms:
                show(fit, terms, single)


if __name__ == "__main__":
    main()
