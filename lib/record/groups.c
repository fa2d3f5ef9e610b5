#include "record/groups.h"

#include "base/span.h"
#include "record/doc_fields.h"

const char *const trp_group_fields[] = {"group", "choice", NULL};

int64_t trp_group_choice(const trp_meta *fields)
{
    int64_t choice = TRP_UNSET;
    trp_error ignored;
    bool found = trp_meta_get(fields, "group") &&
                 trp_meta_int(fields, "choice", 0, INT64_MAX, &choice, &ignored) == 0;
    return found ? choice : TRP_UNSET;
}

trp_group_role trp_group_tracker_read(trp_group_tracker *tracker, const char *fields)
{
    trp_group_tracker before = *tracker;
    tracker->in_group = false;
    if (!strstr(fields, "\"choice\"")) /* spares most documents the parsing */
        return TRP_NO_GROUP;
    trp_arena_reset(&tracker->scratch);
    trp_meta parsed = trp_doc_fields_parse(fields, &tracker->scratch);
    if ((tracker->choice = trp_group_choice(&parsed)) == TRP_UNSET)
        return TRP_NO_GROUP;
    const char *group = trp_meta_get(&parsed, "group");
    tracker->group = trp_span_hash((trp_span){group, strlen(group)});
    tracker->in_group = true;
    return before.in_group && before.group == tracker->group && before.choice < tracker->choice
               ? TRP_CONTINUES_GROUP
               : TRP_OPENS_GROUP;
}

void trp_group_tracker_free(trp_group_tracker *tracker)
{
    trp_arena_free(&tracker->scratch);
}
