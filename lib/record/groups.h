/* Groups: documents that stay together, such as the two of a preference pair.
 *
 * A document is in a group if it has the field group, and a whole number as its field choice. It
 * continues the group of the document before if that has the same group and a lower choice. */
#pragma once

#include "record/record.h"

typedef enum { TRP_NO_GROUP, TRP_OPENS_GROUP, TRP_CONTINUES_GROUP } trp_group_role;

/* "group" and "choice"; ends with NULL. */
extern const char *const trp_group_fields[];

/* The field with the characters of a choice's text. */
#define TRP_CHOICE_CHARS_FIELD "choice_chars"

/* The choice of a document with these fields, or TRP_UNSET if it is in no group. */
int64_t trp_group_choice(const trp_meta *fields);

/* Follows the documents of an input. A zeroed struct has seen none. */
typedef struct {
    bool in_group;
    uint64_t group; /* a hash of its value */
    int64_t choice;
    trp_arena scratch;
} trp_group_tracker;

trp_group_role trp_group_tracker_read(trp_group_tracker *tracker, const char *fields);

/* The role of the next document, which is document d of these. */
static inline trp_group_role trp_group_tracker_next(trp_group_tracker *tracker,
                                                    const trp_doc_table *docs, size_t d)
{
    if (docs->fields)
        return trp_group_tracker_read(tracker, docs->fields[d]);
    tracker->in_group = false;
    return TRP_NO_GROUP;
}

void trp_group_tracker_free(trp_group_tracker *tracker);
