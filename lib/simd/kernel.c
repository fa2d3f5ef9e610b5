#include "simd/kernel.h"

#include "base/util.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

extern const trp_kernels trp_kernels_avx2, trp_kernels_avx512, trp_kernels_neon;

const trp_kernels *trp_kernel = &trp_kernels_scalar;

const trp_kernels *trp_kernel_level(size_t i)
{
    const trp_kernels *levels[4] = {&trp_kernels_scalar};
#ifdef __x86_64__
    /* These match the flags that the Makefile gives each level. */
    unsigned a, b, c, d;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
        __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C))
        levels[1] = &trp_kernels_avx2;
    if (levels[1] && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        levels[2] = &trp_kernels_avx512;
    if (levels[2])
        levels[3] = trp_kernels_ice_lake(levels[2]);
#elif defined __aarch64__
    levels[1] = &trp_kernels_neon;
#endif
    return i < TRP_COUNT(levels) ? levels[i] : NULL;
}

int trp_kernel_select(const char *cap, trp_error *err)
{
    /* By width, so that one setting serves a cluster of mixed machines. */
    static const char *const widths[] = {"scalar", "neon", "avx2", "avx512", NULL};
    int widest = trp_choice(widths, cap && *cap ? cap : "avx512");
    if (widest < 0)
        return trp_misuse(err, "'%s' is not one of scalar, avx2, avx512, neon", cap);
    const trp_kernels *level;
    for (size_t i = 0; (level = trp_kernel_level(i)) && trp_choice(widths, level->name) <= widest;
         i++)
        trp_kernel = level;
    return 0;
}
