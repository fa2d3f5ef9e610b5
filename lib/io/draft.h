/* A file that is written aside, and appears under its name whole or not at all. Errors name it. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct trp_draft trp_draft;

/* Returns the descriptor to write to, which the draft owns. Discard *draft even if this fails. */
TRP_CHECKED int trp_draft_open(trp_draft **draft, const char *path, trp_error *err);
/* Ends the writing, and waits until the file is on its disk. */
TRP_CHECKED int trp_draft_finish(trp_draft *draft, trp_error *err);
/* Gives finished drafts their names. A signal leaves all files old or all new; SIGKILL or a crash
 * may leave some missing, but never some of each. */
TRP_CHECKED int trp_drafts_commit(trp_draft *const *drafts, size_t count, trp_error *err);
/* Removes it, unless it was committed. */
void trp_draft_discard(trp_draft *draft);

/* Removes all that are not committed, for a process about to die. Safe in a signal handler. */
void trp_drafts_abandon(void);
