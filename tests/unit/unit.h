/* cmocka, with what it needs first, and seeded random numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/random.h"

static inline uint64_t draw(void)
{
    static uint64_t drawn;
    return trp_splitmix(7, drawn++);
}

static inline size_t below(size_t n)
{
    return (size_t)(draw() % n);
}
