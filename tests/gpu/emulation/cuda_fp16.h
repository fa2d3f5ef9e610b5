#pragma once

#include <math.h>

struct __half {
    unsigned short bits;
};

inline __half __ushort_as_half(unsigned short bits)
{
    return {bits};
}

inline float __half2float(__half value)
{
    int exponent = value.bits >> 10 & 31, fraction = value.bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                : ldexpf((float)fraction, -24);
    return value.bits >> 15 ? -size : size;
}
