#include "base/notice.h"

#include <stdarg.h>
#include <stdio.h>

trp_callbacks trp_hooks;

void trp_notice(const char *format, ...)
{
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (trp_hooks.notice)
        trp_hooks.notice(text);
}

void trp_progress(int64_t done, int64_t total, const char *unit)
{
    if (trp_hooks.progress)
        trp_hooks.progress(done, total, unit);
}
