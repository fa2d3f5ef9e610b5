#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void trp_error_set(trp_error *err, int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
}

void trp_error_prefix(trp_error *err, const char *format, ...)
{
    char place[sizeof err->message / 2], cause[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(place, sizeof place, format, args);
    va_end(args);
    memcpy(cause, err->message, sizeof cause);
    trp_error_set(err, err->status, "%s: %s", place, cause);
}
