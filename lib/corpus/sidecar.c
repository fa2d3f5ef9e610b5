#include "corpus/sidecar.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "format/extension.h"
#include "io/codec.h"
#include "io/listing.h"

/* A sidecar's name is its token file's, with one part replaced. */
typedef struct {
    trp_sidecar kind;
    bool needs_same_size;      /* the name may also be that of a separate corpus */
    const char *ending;        /* of the token file */
    const char *ids, *sidecar; /* the part in each name */
} naming_rule;

static const naming_rule rules[] = {
    {TRP_DATATROVE_INDEX, false, ".ds", ".ds", ".ds.index"},
    {TRP_LOSS_MASK_FILE, false, ".ds", ".ds", ".ds.loss"},
    {TRP_LOSS_MASK_FILE, false, ".npy", "token_ids", "labels_mask"}, /* open-instruct */
    {TRP_LOSS_MASK_FILE, false, ".npy", "input_ids", "label_mask"},  /* OLMo */
    {TRP_LOSS_MASK_FILE, false, ".npy", ".npy", "_label_mask.npy"},  /* OLMo-core takes any name */
    {TRP_LOSS_MASK_FILE, false, ".npy", ".npy", "_mask.npy"},
    {TRP_LOSS_MASK_FILE, false, ".bin", ".bin", "_mask.bin"},
    {TRP_NEOX_LABELS, false, ".bin", "_document.bin", "_label_document.bin"},
    /* Megatron's --json-keys text label gives these names to two corpora of their own. */
    {TRP_NEOX_LABELS, true, ".bin", "_text_document.bin", "_label_document.bin"},
};

/* The first of name, name.gz and name.zst that exists, even as a broken link; else NULL. */
static const char *find_file(const char *name, trp_arena *arena)
{
    static const char *const endings[] = {"", ".gz", ".zst"};
    for (size_t i = 0; name && i < TRP_COUNT(endings); i++) {
        const char *path = trp_arena_printf(arena, "%s%s", name, endings[i]);
        if (trp_listing_has(path))
            return path;
    }
    return NULL;
}

/* Replaces the last occurrence of old in the file's own name. NULL if there is none. */
static const char *replace(const char *path, const char *old, const char *new, trp_arena *arena)
{
    const char *at = NULL;
    for (const char *p = basename(path); (p = strstr(p, old)); p++)
        at = p;
    return at ? trp_arena_printf(arena, "%.*s%s%s", (int)(at - path), path, new, at + strlen(old))
              : NULL;
}

static const char *with_ending(const char *path, const char *ending, trp_arena *arena)
{
    const char *dot = strrchr(basename(path), '.');
    return trp_arena_printf(arena, "%.*s%s", (int)(dot ? (size_t)(dot - path) : strlen(path)), path,
                            ending);
}

/* The name that the rules apply to: without .gz or .zst, and .bin for Megatron's .idx. */
static const char *plain_name(const char *path, trp_arena *arena)
{
    return trp_ends_with(path, ".idx") ? with_ending(path, ".bin", arena)
                                       : trp_arena_copy(arena, path, trp_codec_stem(path));
}

static bool is_pair(const naming_rule *rule, const char *ids, const char *sidecar)
{
    struct stat a, b;
    if (!ids || !sidecar || !rule->needs_same_size)
        return ids && sidecar;
    if (stat(ids, &a) == 0 && stat(sidecar, &b) == 0 && a.st_size == b.st_size)
        return true;
    trp_notice_once("%s is not read as the labels of %s, as their sizes differ", sidecar, ids);
    return false;
}

static const char *find_beside(const char *path, trp_sidecar kind, trp_arena *arena)
{
    const char *name = plain_name(path, arena);
    if (kind == TRP_OLMO_TABLE) {
        const char *table = with_ending(name, ".csv.gz", arena);
        return access(table, F_OK) == 0 ? table : NULL;
    }
    for (const naming_rule *rule = rules; rule < rules + TRP_COUNT(rules); rule++) {
        if (rule->kind != kind || !trp_ends_with(name, rule->ending))
            continue;
        const char *sidecar = find_file(replace(name, rule->ids, rule->sidecar, arena), arena);
        if (is_pair(rule, name, sidecar))
            return sidecar;
    }
    return NULL;
}

/* Links are followed one at a time: in the Hugging Face cache, the last target is a bare hash. */
const char *trp_sidecar_find(const char *path, trp_sidecar kind, trp_arena *arena)
{
    const char *found = NULL;
    if (trp_same(path, "-"))
        return NULL;
    while (path && !(found = find_beside(path, kind, arena)))
        path = trp_listing_link_target(path, arena);
    return found;
}

static const char *owner_beside(const char *path, trp_arena *arena)
{
    const char *name = plain_name(path, arena);
    if (trp_ends_with(name, ".ds.index") || trp_ends_with(name, ".ds.loss") ||
        trp_ends_with(name, ".ds.metadata"))
        return with_ending(name, "", arena);
    if (trp_ends_with(path, ".csv.gz")) {
        const char *ids = find_file(with_ending(name, ".npy", arena), arena);
        return ids ? ids : find_file(with_ending(name, ".bin", arena), arena);
    }
    for (const naming_rule *rule = rules; rule < rules + TRP_COUNT(rules); rule++) {
        if (!trp_ends_with(name, rule->ending))
            continue;
        const char *ids = find_file(replace(name, rule->sidecar, rule->ids, arena), arena);
        if (is_pair(rule, ids, name))
            return ids;
    }
    return NULL;
}

const char *trp_sidecar_owner(const char *path, trp_arena *arena)
{
    const char *found = NULL;
    while (path && !(found = owner_beside(path, arena)))
        path = trp_listing_link_target(path, arena);
    return found;
}

typedef struct {
    const char *path, *series;
    bool masked;
} token_file;

/* The path without the digits of the file's own name. */
static const char *series_of(const char *path, trp_arena *arena)
{
    char *series = trp_arena_text(arena, trp_path_full(plain_name(path, arena), arena));
    char *to = basename(series);
    for (const char *from = to; (*to = *from); from++)
        to += !isdigit((uint8_t)*from);
    return series;
}

static int by_series(const void *a, const void *b)
{
    const token_file *x = a, *y = b;
    int order = strcmp(x->series, y->series);
    return order ? order : strcmp(x->path, y->path);
}

static int check_series(token_file *files, size_t count, trp_arena *arena, trp_error *err)
{
    for (size_t i = 0; i < count; i++)
        files[i].series = series_of(files[i].path, arena);
    qsort(files, count, sizeof *files, by_series);
    for (const token_file *p = files + 1; p < files + count; p++)
        if (p->masked != p[-1].masked && trp_same(p->series, p[-1].series))
            return trp_fail(err,
                            "%s: its loss mask is missing, though %s of the same series has one; "
                            "restore the mask, or move the file if all its tokens take loss",
                            (p->masked ? p - 1 : p)->path, (p->masked ? p : p - 1)->path);
    return 0;
}

int trp_sidecar_check_masks(trp_strings paths, trp_error *err)
{
    trp_arena arena = {0}, scratch = {0};
    token_file *files = trp_arena_alloc(&arena, paths.count, sizeof *files);
    const char *masked = NULL, *unmasked = NULL;
    size_t count = 0, unmasked_count = 0;
    for (size_t i = 0; paths.count > 1 && i < paths.count; i++) {
        const char *path = paths.at[i];
        trp_arena_reset(&scratch);
        if (trp_extension_of(path) != TRP_NAMED_TOKENS || trp_sidecar_owner(path, &scratch))
            continue;
        bool has_mask = trp_sidecar_find(path, TRP_LOSS_MASK_FILE, &scratch) ||
                        trp_sidecar_find(path, TRP_NEOX_LABELS, &scratch);
        files[count++] = (token_file){.path = path, .masked = has_mask};
        if (has_mask && !masked)
            masked = path;
        if (!has_mask && !unmasked_count++)
            unmasked = path;
    }
    int rc = masked && unmasked ? check_series(files, count, &arena, err) : 0;
    if (masked && unmasked && rc == 0)
        trp_notice_once("%s has no loss mask, so all its tokens take loss, though %s has one "
                        "(token files without a mask: %zu of %zu)",
                        unmasked, masked, unmasked_count, count);
    trp_arena_free(&scratch);
    trp_arena_free(&arena);
    return rc;
}
