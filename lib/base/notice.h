/* How the library reaches the user without printing: callbacks that the program installs. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    void (*notice)(const char *text); /* a warning or a count, from any thread */
    void (*log)(const char *line);    /* a line that the user asked for, to be shown as it is */
    /* total is 0 when unknown. A NULL unit asks for the display to be cleared. */
    void (*progress)(int64_t done, int64_t total, const char *unit);
    void (*out_of_memory)(size_t bytes); /* must not return; without one, the library aborts */
} trp_callbacks;

/* Any member may be NULL. Set them before the first library call. */
extern trp_callbacks trp_hooks;

void trp_notice(const char *format, ...) TRP_PRINTF(1);
void trp_progress(int64_t done, int64_t total, const char *unit);

static inline void trp_progress_clear(void)
{
    trp_progress(0, 0, NULL);
}

/* A notice that this place in the code gives once in a process. */
#define trp_notice_once(...)                                                                       \
    do {                                                                                           \
        static _Atomic int said;                                                                   \
        if (!said && !said++)                                                                      \
            trp_notice(__VA_ARGS__);                                                               \
    } while (0)
