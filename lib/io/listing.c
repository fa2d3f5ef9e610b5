#include "io/listing.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/hash_map.h"
#include "base/path.h"
#include "base/span.h"

typedef struct {
    const char *name;
    const char *link_target; /* NULL until it is asked for */
    bool may_be_link;
} entry;

typedef struct {
    const char *path;
    entry *entries; /* sorted by name */
    size_t count;
    bool readable;
} listing;

static struct {
    bool on;
    trp_hash_map numbers; /* by the hash of a folder's path: 1 + its place among the listings */
    trp_buf listings;
    trp_arena arena;
} cache;

void trp_listing_cache_start(void)
{
    cache.on = true;
}

void trp_listing_cache_stop(void)
{
    cache.on = false;
    trp_hash_map_free(&cache.numbers);
    trp_buf_free(&cache.listings);
    trp_arena_free(&cache.arena);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const entry *)a)->name, ((const entry *)b)->name);
}

static listing read_folder(trp_span path)
{
    listing folder = {.path = trp_arena_copy(&cache.arena, path.at, path.size)};
    DIR *dir = opendir(path.size ? folder.path : ".");
    if (!dir)
        return folder;
    for (const struct dirent *e; (e = readdir(dir));) {
        folder.entries =
            trp_arena_extend(&cache.arena, folder.entries, folder.count, sizeof(entry));
        folder.entries[folder.count++] =
            (entry){.name = trp_arena_text(&cache.arena, e->d_name),
                    .may_be_link = e->d_type == DT_LNK || e->d_type == DT_UNKNOWN};
    }
    closedir(dir);
    if (folder.count)
        qsort(folder.entries, folder.count, sizeof(entry), by_name);
    folder.readable = true;
    return folder;
}

/* path is empty, or ends with a slash. */
static listing listing_of(trp_span path)
{
    for (uint64_t key = trp_span_hash(path) | 1;; key += 2) {
        uint64_t *number = trp_hash_map_at(&cache.numbers, key);
        if (!*number) {
            *(listing *)trp_buf_push(&cache.listings, sizeof(listing)) = read_folder(path);
            *number = TRP_LENGTH(cache.listings, listing);
        }
        listing found = TRP_ITEMS(cache.listings, listing)[*number - 1];
        if (trp_span_equal(path, (trp_span){found.path, strlen(found.path)}))
            return found;
    }
}

/* The place of the first name that does not sort before the first size bytes of start. */
static size_t lower_bound(const listing *folder, const char *start, size_t size)
{
    size_t low = 0, high = folder->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strncmp(folder->entries[middle].name, start, size) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns false if the cache cannot tell. Else *found is the path's entry, or NULL. */
static bool look_up(const char *path, entry **found)
{
    const char *name = basename(path);
    if (!cache.on || !*name)
        return false;
    listing folder = listing_of(trp_span_between(path, name));
    size_t at = lower_bound(&folder, name, strlen(name));
    *found =
        at < folder.count && trp_same(folder.entries[at].name, name) ? &folder.entries[at] : NULL;
    return folder.readable;
}

bool trp_listing_has(const char *path)
{
    entry *found;
    struct stat status;
    return look_up(path, &found) ? found != NULL : lstat(path, &status) == 0;
}

const char *trp_listing_link_target(const char *path, trp_arena *arena)
{
    entry *found;
    if (!look_up(path, &found))
        return trp_path_link_target(path, arena);
    if (found && found->may_be_link) {
        found->link_target = trp_path_link_target(path, &cache.arena);
        found->may_be_link = false;
    }
    return found ? trp_arena_text(arena, found->link_target) : NULL;
}

/* Adds what matches the pattern below a folder, whose path is empty or ends with a slash. */
static void match(const char *folder, const char *pattern, trp_strings *paths, trp_arena *arena)
{
    size_t length = strcspn(pattern, "/"), literal = strcspn(pattern, "/*?[\\");
    const char *part = trp_arena_copy(arena, pattern, length);
    const char *rest = pattern + length + strspn(pattern + length, "/");
    if (!*pattern) {
        if (trp_path_is_folder(folder))
            trp_strings_add(paths, folder, arena);
        return;
    }
    if (pattern[length] && literal == length) {
        match(trp_arena_printf(arena, "%s%s/", folder, part), rest, paths, arena);
        return;
    }
    bool any_depth = trp_same(part, "**") && *rest;
    if (any_depth)
        match(folder, rest, paths, arena);
    listing names = listing_of((trp_span){folder, strlen(folder)});
    for (size_t i = lower_bound(&names, part, literal);
         i < names.count && !strncmp(names.entries[i].name, part, literal); i++) {
        if (fnmatch(part, names.entries[i].name, FNM_PERIOD) != 0)
            continue;
        const char *path = trp_arena_printf(arena, "%s%s", folder, names.entries[i].name);
        if (!pattern[length])
            trp_strings_add(paths, path, arena);
        /* As in a shell, ** follows no links, which might lead in a circle. */
        else if (trp_path_is_folder(path) && !(any_depth && trp_listing_link_target(path, arena)))
            match(trp_arena_printf(arena, "%s/", path), any_depth ? pattern : rest, paths, arena);
    }
}

void trp_listing_glob(const char *folder, const char *pattern, trp_strings *paths, trp_arena *arena)
{
    match(*pattern == '/' ? "" : folder, pattern, paths, arena);
}
