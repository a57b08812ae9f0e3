#pragma once

#include <cstdint>

/// The functions of one number that libm lacks.
namespace pullback::kernels::special {

/// Wraps around. A negative exponent gives the truncated reciprocal, and zero for a base of zero.
int64_t integer_power(int64_t base, int64_t exponent);

double erfinv(double x);
/// Unlike `std::lgamma`, these leave the global `signgam` alone, so threads may call them at once.
float lgamma(float x);
double lgamma(double x);
/// The derivative of `lgamma` whose order is one above the whole number `order`.
double polygamma(double order, double x);

}  // namespace pullback::kernels::special
