#include "corpus/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "corpus/folder_warn.h"
#include "corpus/megatron.h"
#include "corpus/sidecar.h"
#include "io/listing.h"

/* Files that describe a corpus, in either case. */
static const char *const non_data_names[] = {"readme?([-_]*).@(md|markdown|rst|html|pdf)",
                                             "readme?(.txt|.[a-z][a-z].md)",
                                             "licen[cs]e?(.md|.txt)",
                                             "dataset_info?(s).json",          /* datasets */
                                             "dataset_statistics.@(json|txt)", /* open-instruct */
                                             "@(tokenizer?(_config)|special_tokens_map).json",
                                             "_success", /* Spark */
                                             "_?(common_)metadata",
                                             "*.ds.metadata"};

/* What other programs add to a data file's whole name for its index: NeMo, InternEvo, samtools. */
static const char *const index_extensions[] = {".idx",  ".idx.npy", ".idx.info",
                                               ".meta", ".fai",     ".gzi"};

typedef struct {
    trp_strings files;
    void *folders; /* a tsearch tree of the folders seen, by device and inode */
    bool quiet;
    trp_arena *arena;
} folder_walk;

bool trp_folder_holds_shards(const char *path)
{
    trp_arena arena = {0};
    bool shards = trp_path_is_folder(path) &&
                  access(trp_path_join(path, "state.json", &arena), F_OK) < 0 &&
                  access(trp_path_join(path, "dataset_dict.json", &arena), F_OK) < 0;
    trp_arena_free(&arena);
    return shards;
}

static bool is_non_data(const char *name)
{
    for (size_t i = 0; i < TRP_COUNT(non_data_names); i++)
        if (fnmatch(non_data_names[i], name, FNM_CASEFOLD | FNM_EXTMATCH) == 0)
            return true;
    return false;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(a, b);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void leave_out(const folder_walk *walk, const char *path, const char *reason)
{
    if (!walk->quiet)
        trp_notice("%s: left out, as %s", path, reason);
}

/* open-instruct saves its tokenizer beside the token files, and Megatron its sample indexes. */
static bool is_non_data_folder(const char *path, trp_arena *arena)
{
    return fnmatch("*cache/*Dataset_indices", path, 0) == 0 ||
           (trp_same(basename(path), "tokenizer") &&
            access(trp_path_join(path, "tokenizer_config.json", arena), F_OK) == 0);
}

static int add_path(folder_walk *walk, const char *path, trp_error *err);

static int add_entries(folder_walk *walk, const char *folder, trp_error *err)
{
    DIR *dir = opendir(folder);
    if (!dir)
        return trp_fail(err, "%s: %s", folder, strerror(errno));
    trp_strings paths = {0};
    for (const struct dirent *entry; (errno = 0, entry = readdir(dir));)
        if (*entry->d_name != '.')
            trp_strings_add(&paths, trp_path_join(folder, entry->d_name, walk->arena), walk->arena);
    int rc = errno ? trp_fail(err, "%s: %s", folder, strerror(errno)) : 0;
    closedir(dir);
    /* Of two links to one folder, the same must win on every file system. */
    if (paths.count)
        qsort(paths.at, paths.count, sizeof *paths.at, by_path);
    for (size_t i = 0; rc == 0 && i < paths.count; i++)
        if (!is_non_data_folder(paths.at[i], walk->arena))
            rc = add_path(walk, paths.at[i], err);
    return rc;
}

static int add_folder(folder_walk *walk, const char *path, const struct stat *status,
                      trp_error *err)
{
    const char *key = trp_arena_printf(walk->arena, "%jx:%jx", (uintmax_t)status->st_dev,
                                       (uintmax_t)status->st_ino);
    const char **seen = tsearch(key, &walk->folders, by_text);
    if (!seen)
        return trp_fail(err, "%s: %s", path, strerror(ENOMEM));
    if (*seen != key)
        leave_out(walk, path, "this folder is read under another name");
    else if (trp_folder_holds_shards(path))
        return add_entries(walk, path, err);
    else
        trp_strings_add(&walk->files, path, walk->arena);
    return 0;
}

static int add_path(folder_walk *walk, const char *path, trp_error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return trp_fail(err, "%s: %s", path, strerror(errno));
    if (S_ISDIR(status.st_mode))
        return add_folder(walk, path, &status, err);
    if (!S_ISREG(status.st_mode))
        leave_out(walk, path, "it is not a regular file");
    else if (!is_non_data(basename(path)))
        trp_strings_add(&walk->files, path, walk->arena);
    return 0;
}

static bool is_listed(trp_strings sorted, const char *path)
{
    return bsearch(&path, sorted.at, sorted.count, sizeof path, by_path);
}

/* Returns 1 if path is an index, table or mask of one of the files, else 0. Fails if that file is
 * missing, since the sidecar could then pass for ids. */
static int is_sidecar(const char *path, trp_strings files, trp_arena *arena, trp_error *err)
{
    for (size_t i = 0; i < TRP_COUNT(index_extensions); i++)
        if (trp_ends_with(path, index_extensions[i]) &&
            is_listed(files,
                      trp_arena_copy(arena, path, strlen(path) - strlen(index_extensions[i]))))
            return 1;
    bool megatron = trp_ends_with(path, ".idx");
    const char *owner =
        megatron ? trp_megatron_name(path, ".bin", arena) : trp_sidecar_owner(path, arena);
    if (owner &&
        (trp_listing_has(owner) || is_listed(files, trp_arena_printf(arena, "%s.gz", owner)) ||
         is_listed(files, trp_arena_printf(arena, "%s.zst", owner))))
        return 1;
    if (owner || fnmatch("*label?(s)_mask*.npy*", basename(path), FNM_EXTMATCH) == 0)
        return trp_fail(err, "%s: the token file that this belongs to is missing", path);
    return 0;
}

static void keep_key(void *key)
{
    (void)key;
}

/* The data files among the paths and in the folders among them, which name stands for. */
static int list_data(const char *name, trp_strings paths, bool quiet, trp_strings *files,
                     trp_arena *arena, trp_error *err)
{
    folder_walk walk = {.quiet = quiet, .arena = arena};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < paths.count; i++)
        rc = add_path(&walk, paths.at[i], err);
    tdestroy(walk.folders, keep_key);
    *files = (trp_strings){0};
    if (rc < 0)
        return -1;
    if (walk.files.count)
        qsort(walk.files.at, walk.files.count, sizeof *walk.files.at, by_path);
    trp_arena scratch = {0};
    for (size_t i = 0; rc >= 0 && i < walk.files.count; i++, trp_arena_reset(&scratch))
        if ((!i || !trp_same(walk.files.at[i], walk.files.at[i - 1])) &&
            (rc = is_sidecar(walk.files.at[i], walk.files, &scratch, err)) == 0)
            trp_strings_add(files, walk.files.at[i], arena);
    trp_arena_free(&scratch);
    if (rc >= 0 && !files->count)
        return trp_fail(err, "%s: %s no data files", name,
                        trp_path_is_folder(name) ? "the folder holds" : "the pattern matches");
    return TRP_MIN(rc, 0);
}

static int list_folder(const char *folder, bool quiet, trp_strings *files, trp_arena *arena,
                       trp_error *err)
{
    if (list_data(folder, (trp_strings){&folder, 1}, quiet, files, arena, err) < 0)
        return -1;
    if (!quiet)
        trp_folder_warn(folder, *files);
    return 0;
}

int trp_inputs_match(const char *base, const char *pattern, trp_strings *files, trp_arena *arena,
                     trp_error *err)
{
    const char *path = trp_arena_printf(arena, "%s%s", *pattern == '/' ? "" : base, pattern);
    if (trp_same(path, "-"))
        return trp_fail(err, "standard input cannot be a source");
    bool prefix = trp_megatron_is_prefix(path);
    *files = (trp_strings){0};
    if (!prefix && trp_folder_holds_shards(path))
        return list_folder(path, false, files, arena, err);
    if (prefix || access(path, F_OK) == 0) {
        trp_strings_add(files, prefix ? trp_arena_printf(arena, "%s.idx", path) : path, arena);
        return 0;
    }
    if (!strpbrk(pattern, "*?["))
        return trp_fail(err, "%s: %s", path, strerror(errno));
    trp_strings matches = {0};
    trp_listing_glob(base, pattern, &matches, arena);
    /* Either file stands for a Megatron pair, and a folder's list has the .bin. */
    for (size_t i = 0; i < matches.count; i++) {
        const char *ids = trp_megatron_name(matches.at[i], ".bin", arena);
        if (trp_ends_with(matches.at[i], ".idx") && trp_listing_has(ids))
            matches.at[i] = ids;
    }
    return list_data(path, matches, false, files, arena, err);
}

static const char *take_first(trp_strings *list)
{
    list->count--;
    return *list->at++;
}

int trp_inputs_next(trp_inputs *inputs, const char **path, trp_error *err)
{
    while (!inputs->listed.count) {
        if (!inputs->paths.count)
            return 0;
        *path = take_first(&inputs->paths);
        if (!trp_folder_holds_shards(*path) ||
            (inputs->flags & TRP_INPUTS_MEGATRON && trp_megatron_is_prefix(*path)))
            return 1;
        if (list_folder(*path, inputs->flags & TRP_INPUTS_QUIET, &inputs->listed, &inputs->arena,
                        err) < 0)
            return -1;
    }
    *path = take_first(&inputs->listed);
    return 1;
}

void trp_inputs_free(trp_inputs *inputs)
{
    trp_arena_free(&inputs->arena);
}
