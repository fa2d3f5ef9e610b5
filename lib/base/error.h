/* Errors. A function that can fail takes a trp_error, fills it and returns -1. */
#pragma once

#define TRP_CHECKED __attribute__((warn_unused_result))
#define TRP_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

/* Also the exit statuses of the tools. */
enum { TRP_BAD_DATA = 1, TRP_BAD_USAGE = 2 };

typedef struct {
    int status;
    char message[2048];
} trp_error;

void trp_error_set(trp_error *err, int status, const char *format, ...) TRP_PRINTF(3);
void trp_error_prefix(trp_error *err, const char *format, ...) TRP_PRINTF(2);

static inline int trp_failed(void)
{
    return -1;
}

/* Bad data or failed I/O. */
#define trp_fail(err, ...) (trp_error_set(err, TRP_BAD_DATA, __VA_ARGS__), trp_failed())
/* Bad flags, or a needed value that neither a flag nor meta gives. */
#define trp_misuse(err, ...) (trp_error_set(err, TRP_BAD_USAGE, __VA_ARGS__), trp_failed())
/* Puts "PLACE: " before the message of an error that is on its way up. */
#define trp_fail_at(err, ...) (trp_error_prefix(err, __VA_ARGS__), trp_failed())
