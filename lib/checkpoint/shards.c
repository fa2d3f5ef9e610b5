/* Hugging Face folders whose tensors are spread over several files, each tensor whole. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "base/path.h"
#include "checkpoint/format.h"
#include "io/config.h"

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int names_in_index(const char *path, trp_strings *names, trp_arena *arena, trp_error *err)
{
    cJSON *index;
    if (trp_json_load(path, &index, err) < 0)
        return -1;
    const cJSON *map = cJSON_GetObjectItemCaseSensitive(index, "weight_map"), *entry;
    bool good = cJSON_IsObject(map);
    cJSON_ArrayForEach(entry, map)
    {
        good = good && cJSON_IsString(entry);
        if (good)
            trp_strings_add(names, trp_arena_text(arena, entry->valuestring), arena);
    }
    cJSON_Delete(index);
    return good ? 0 : trp_fail(err, "%s: weight_map must name a file for each tensor", path);
}

static int names_in_folder(const char *folder, trp_strings *names, trp_arena *arena, trp_error *err)
{
    DIR *dir = opendir(folder);
    if (!dir)
        return trp_fail(err, "%s: %s", folder, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_name[0] != '.' && trp_ends_with(entry->d_name, ".safetensors"))
            trp_strings_add(names, trp_arena_text(arena, entry->d_name), arena);
    closedir(dir);
    const char *of = names->count ? strstr(names->at[0], "-of-") : NULL;
    if (of && strtoull(of + 4, NULL, 10) > names->count)
        return trp_fail(err, "%s: it has %s, but not all of the other files", folder, names->at[0]);
    return 0;
}

static int read_all(trp_checkpoint *checkpoint, const char *folder, trp_strings names,
                    trp_error *err)
{
    if (!names.count)
        return trp_fail(
            err,
            "%s: the folder has no .safetensors file, pytorch_model.bin, .metadata of a "
            "distributed checkpoint or mp_rank_00",
            folder);
    qsort(names.at, names.count, sizeof *names.at, by_text);
    for (size_t i = 0; i < names.count; i++) {
        if (i && trp_same(names.at[i - 1], names.at[i]))
            continue;
        const char *path = trp_path_join(folder, names.at[i], &checkpoint->arena);
        if (trp_read_weights_file(checkpoint, path, err) < 0)
            return -1;
    }
    return 0;
}

int trp_read_index(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_strings names = {0};
    if (names_in_index(path, &names, &checkpoint->arena, err) < 0)
        return -1;
    return read_all(checkpoint, trp_path_folder(path, &checkpoint->arena), names, err);
}

int trp_read_loose_shards(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_strings names = {0};
    if (names_in_folder(path, &names, &checkpoint->arena, err) < 0)
        return -1;
    return read_all(checkpoint, path, names, err);
}
