#include "checkpoint/other_ranks.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/path.h"
#include "checkpoint/checkpoint.h"

enum { MAX_RANK_DIGITS = 6, MAX_MISSING_RANKS = 8 };

static const char *const rank_words[] = {"rank", "tp", "mp", "shard", "part", "consolidated", NULL};
static const char *const run_words[] = {"step",       "steps", "iter", "iteration", "epoch", "ep",
                                        "checkpoint", "ckpt",  "seed", "run",       "v",     NULL};

/* Whether the word before the number at path[at] is one of these, as "rank" is in "rank_03". */
static bool follows_word(const char *path, size_t at, const char *const *words)
{
    size_t end = at && strchr("-_.=", path[at - 1]) ? at - 1 : at, start = end;
    while (start && isalpha((uint8_t)path[start - 1]))
        start--;
    for (; *words; words++)
        if (strlen(*words) == end - start && !strncasecmp(path + start, *words, end - start))
            return true;
    return false;
}

static bool hold_different_shards(const char *path, const char *sibling, const char *matrix)
{
    trp_checkpoint a = {0}, b = {0};
    trp_error ignored;
    bool different = false;
    if ((trp_is_checkpoint(sibling) || trp_is_safetensors_file(sibling)) &&
        trp_checkpoint_list(&a, path, &ignored) == 0 &&
        trp_checkpoint_list(&b, sibling, &ignored) == 0 &&
        (a.step == b.step || a.step == TRP_UNSET || b.step == TRP_UNSET)) {
        trp_stored x = trp_stored_find(&a.stored, matrix), y = trp_stored_find(&b.stored, matrix);
        /* Tensors that were joined from chunks have no bytes to compare. */
        bool joined = a.find_chunks || b.find_chunks;
        different =
            x.tensor.ndim == 2 && y.tensor.ndim == 2 && trp_tensor_count(&y.tensor) &&
            (x.tensor.shape[0] == y.tensor.shape[0] || x.tensor.shape[1] == y.tensor.shape[1]) &&
            (joined || !trp_stored_are_replicas(&x, &y));
    }
    trp_checkpoint_close(&a);
    trp_checkpoint_close(&b);
    return different;
}

/* The paths that exist with the number at path[at] changed by at most distance, from the highest.
 */
static trp_strings list_siblings(const char *path, size_t at, size_t digits, int64_t distance,
                                 trp_arena *arena)
{
    trp_strings siblings = {0};
    int64_t own = strtoll(path + at, NULL, 10);
    for (int64_t n = own + distance; n >= TRP_MAX(own - distance, 0); n--) {
        const char *padded = trp_arena_printf(arena, "%.*s%0*" PRId64 "%s", (int)at, path,
                                              (int)digits, n, path + at + digits);
        const char *bare =
            trp_arena_printf(arena, "%.*s%" PRId64 "%s", (int)at, path, n, path + at + digits);
        const char *sibling = access(padded, F_OK) == 0 ? padded : bare;
        if (n != own && access(sibling, F_OK) == 0)
            trp_strings_add(&siblings, sibling, arena);
    }
    return siblings;
}

const char *trp_find_other_rank(const char *path, const char *matrix, int64_t shards,
                                trp_arena *arena)
{
    char full[PATH_MAX];
    bool is_folder = trp_path_is_folder(path);
    /* A file keeps its name, as the Hugging Face cache links it to a blob named by a hash. */
    path = is_folder && realpath(path, full) ? full : trp_path_full(path, arena);
    size_t name = is_folder ? strlen(path) : (size_t)(basename(path) - path);
    for (size_t at = 0, digits; path[at]; at += TRP_MAX(digits, 1)) {
        digits = strspn(path + at, "0123456789");
        if (!digits || digits > MAX_RANK_DIGITS)
            continue;
        bool is_rank = follows_word(path, at, rank_words);
        if (!is_rank && (at < name || follows_word(path, at, run_words)))
            continue;
        trp_strings siblings =
            list_siblings(path, at, digits, shards + (is_rank ? MAX_MISSING_RANKS : 0), arena);
        for (size_t i = 0; (int64_t)siblings.count >= shards && i < siblings.count; i++)
            if (hold_different_shards(path, siblings.at[i], matrix))
                return siblings.at[i];
    }
    return NULL;
}
