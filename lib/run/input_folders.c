#include "run/input_folders.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "corpus/folder.h"
#include "corpus/megatron.h"

int trp_output_check_not_input(const char *output, trp_strings inputs, trp_error *err)
{
    char file[PATH_MAX], folder[PATH_MAX];
    output = output && !trp_same(output, "-") ? output : "/dev/stdout";
    struct stat status;
    if (stat(output, &status) < 0 || !S_ISREG(status.st_mode) || !realpath(output, file))
        return 0;
    for (size_t i = 0; i < inputs.count; i++) {
        if (!trp_folder_holds_shards(inputs.at[i]) || trp_megatron_is_prefix(inputs.at[i]) ||
            !realpath(inputs.at[i], folder))
            continue;
        size_t n = strlen(folder);
        if (!strncmp(file, folder, n) && file[n] == '/' && !strstr(file + n, "/."))
            return trp_misuse(err,
                              "%s: this output is in the folder %s, and would be read as input",
                              file, inputs.at[i]);
    }
    return 0;
}

bool trp_is_an_input(const char *path, trp_strings files)
{
    struct stat own, other;
    for (size_t i = 0; i < files.count && stat(path, &own) == 0 && S_ISREG(own.st_mode); i++)
        if ((trp_same(files.at[i], "-") ? fstat(0, &other) : stat(files.at[i], &other)) == 0 &&
            own.st_dev == other.st_dev && own.st_ino == other.st_ino)
            return true;
    return false;
}

int trp_io_open_blend(const trp_io *io, trp_blend *blend, trp_read_options options,
                      bool fingerprints, trp_error *err)
{
    if (trp_blend_open(blend, io->blend, options, fingerprints, err) < 0)
        return -1;
    const char *outputs[] = {io->output ? io->output : "/dev/stdout", io->stats};
    for (size_t i = 0; i < TRP_COUNT(outputs); i++)
        if (outputs[i] && trp_is_an_input(outputs[i], blend->paths))
            return trp_misuse(err, "%s: this output would be read as a file of %s", outputs[i],
                              io->blend);
    return 0;
}

int trp_io_expand_folders(trp_io *io, trp_arena *arena, trp_error *err)
{
    trp_io given = *io;
    io->files = (trp_strings){0};
    trp_strings names = {0};
    int rc = trp_output_check_not_input(io->output, given.files, err);
    for (size_t i = 0; rc == 0 && i < given.files.count; i++) {
        trp_inputs inputs =
            trp_inputs_new((trp_strings){given.files.at + i, 1}, TRP_INPUTS_MEGATRON);
        for (const char *path; (rc = trp_inputs_next(&inputs, &path, err)) > 0;) {
            trp_strings_add(&io->files, trp_arena_text(arena, path), arena);
            trp_strings_add(&names, given.names[i], arena);
        }
        trp_inputs_free(&inputs);
    }
    io->names = names.at;
    return rc;
}
