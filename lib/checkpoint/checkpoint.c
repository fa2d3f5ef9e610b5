#include "checkpoint/checkpoint.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/config.h"
#include "io/safetensors.h"

static const char INDEX[] = "model.safetensors.index.json", SINGLE[] = "model.safetensors";

bool trp_is_folder(const char *path)
{
    struct stat status;
    return !trp_same(path, "-") && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static int add_file(trp_checkpoint *checkpoint, const char *folder, const char *name,
                    trp_error *err)
{
    trp_arena *arena = &checkpoint->arena;
    const char *path = trp_path_join(folder, name, arena);
    trp_source *source = trp_buf_push(&checkpoint->sources, sizeof *source);
    trp_record file;
    trp_frame_keys keys;
    size_t size;
    if (trp_source_open(source, path, err) < 0 ||
        trp_safetensors_read(source, &file, &keys, &size, arena, err) < 0)
        return trp_fail_at(err, "%s", path);
    for (size_t i = 0; i < file.count; i++)
        trp_record_append(&checkpoint->weights, file.tensors[i], arena);
    return 0;
}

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

int trp_checkpoint_open(trp_checkpoint *checkpoint, const char *folder, trp_error *err)
{
    *checkpoint = (trp_checkpoint){0};
    trp_arena *arena = &checkpoint->arena;
    trp_strings names = {0};
    const char *index = trp_path_join(folder, INDEX, arena);
    /* In the order that transformers tries them. */
    if (access(trp_path_join(folder, SINGLE, arena), F_OK) == 0)
        trp_strings_add(&names, SINGLE, arena);
    else if (access(index, F_OK) == 0 ? names_in_index(index, &names, arena, err) < 0
                                      : names_in_folder(folder, &names, arena, err) < 0)
        return -1;
    if (!names.count)
        return trp_fail(err, "%s: the folder has no .safetensors file", folder);
    qsort(names.at, names.count, sizeof *names.at, by_text);
    for (size_t i = 0; i < names.count; i++)
        if ((!i || !trp_same(names.at[i - 1], names.at[i])) &&
            add_file(checkpoint, folder, names.at[i], err) < 0)
            return -1;
    if (trp_record_sort(&checkpoint->weights, err) < 0)
        return trp_fail_at(err, "%s: its files are not one checkpoint; name them instead", folder);
    return 0;
}

void trp_checkpoint_close(trp_checkpoint *checkpoint)
{
    for (size_t i = 0; i < TRP_LENGTH(checkpoint->sources, trp_source); i++)
        trp_source_close(&TRP_ITEMS(checkpoint->sources, trp_source)[i]);
    trp_buf_free(&checkpoint->sources);
    trp_arena_free(&checkpoint->arena);
    *checkpoint = (trp_checkpoint){0};
}

int64_t trp_step_in_path(const char *path)
{
    static const char *const words[] = {"checkpoint", "iter", "step"};
    int64_t step = TRP_UNSET;
    for (const char *p = path; *p; p++) {
        for (size_t i = 0; i < TRP_COUNT(words); i++) {
            size_t n = strlen(words[i]);
            if ((p > path && isalpha((uint8_t)p[-1])) || strncmp(p, words[i], n) != 0)
                continue;
            const char *digits = p + n + (p[n] == '-' || p[n] == '_' || p[n] == '=');
            size_t count = strspn(digits, "0123456789");
            if (count > 0 && count < 19 && !isalpha((uint8_t)digits[count]))
                step = strtoll(digits, NULL, 10);
        }
    }
    return step;
}
