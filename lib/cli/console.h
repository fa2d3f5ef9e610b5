/* The process's side of the library: messages, progress and signals. */
#pragma once

#include <stdbool.h>

/* Installs the library's callbacks and the signal handlers. *quiet is read at each message. */
void trp_console_start(const char *tool, const bool *quiet);

/* Prints "TOOL: text" on standard error. */
void trp_console_say(const char *text);
/* Takes the progress line off the terminal. */
void trp_console_clear(void);
