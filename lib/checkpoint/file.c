/* Reads one file of weights, whose format is sniffed from its first bytes. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/dcp_safetensors.h"
#include "checkpoint/readers.h"
#include "format/sniff.h"

static int read_torch(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_torch torch;
    if (trp_checkpoint_map_torch(checkpoint, path, &torch, &checkpoint->stored, err) < 0)
        return -1;
    const char *class = trp_py_text(torch.root->callable, TRP_PY_GLOBAL);
    if (!checkpoint->stored.size && torch.root->kind == TRP_PY_OBJECT && class)
        return trp_fail(err, "it holds an object of class %s; save its state_dict instead", class);
    checkpoint->step = trp_torch_step(&torch);
    return 0;
}

static int refuse_legacy(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    (void)checkpoint, (void)path;
    return trp_fail(err, "this is PyTorch's legacy format, from before 1.6; load it and save it "
                         "again with torch.save");
}

static int read_safetensors(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_source *source = trp_buf_push(&checkpoint->sources, sizeof *source);
    if (trp_input_open(source, path, err) < 0)
        return -1;
    return trp_safetensors_list(source, &checkpoint->stored, &checkpoint->arena, err);
}

static trp_format_reader *const readers[TRP_FORMAT_COUNT] = {
    [TRP_FORMAT_ZIP] = read_torch,
    [TRP_FORMAT_TORCH_LEGACY] = refuse_legacy,
    [TRP_FORMAT_GGUF] = trp_read_gguf,
};

static int refuse_part(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    (void)checkpoint, (void)path;
    return trp_fail(err, "this is only a part of a checkpoint; name the folder that it is in");
}

/* Known by name, as their bytes would pass for plain JSON, a pickle, or one PyTorch file. */
static bool is_part(const char *path)
{
    return trp_ends_with(path, ".index.json") || trp_ends_with(path, ".metadata") ||
           trp_ends_with(path, ".distcp");
}

enum { HEAD_SIZE = 32 };

/* The first bytes of a regular file. A pipe is not opened, as what is read from one is lost. */
static trp_bytes read_head(const char *path, char buffer[HEAD_SIZE])
{
    struct stat status;
    bool regular = !trp_same(path, "-") && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    int fd = regular ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = fd < 0 ? 0 : pread(fd, buffer, HEAD_SIZE, 0);
    if (fd >= 0)
        close(fd);
    return trp_bytes_over(buffer, (size_t)TRP_MAX(size, 0));
}

bool trp_is_safetensors_file(const char *path)
{
    char buffer[HEAD_SIZE];
    trp_bytes head = read_head(path, buffer);
    return trp_starts_as_frame(head.data, head.size);
}

/* NULL for safetensors, and for a file that holds no weights. */
static trp_format_reader *reader_for(const char *path)
{
    char buffer[HEAD_SIZE];
    trp_bytes head = read_head(path, buffer);
    if (head.size && is_part(path))
        return refuse_part;
    /* The length of a safetensors header can look like a magic. */
    if (trp_starts_as_frame(head.data, head.size))
        return NULL;
    return readers[trp_sniff_magic(head.data, head.size)];
}

bool trp_is_torch_or_gguf(const char *path)
{
    return !is_part(path) && reader_for(path);
}

bool trp_is_gguf(const char *path)
{
    if (!trp_path_is_folder(path))
        return reader_for(path) == trp_read_gguf;
    trp_arena arena = {0};
    trp_strings names;
    bool gguf = false, other = trp_folder_match(path, "*", &names, &arena, &(trp_error){0}) < 0;
    for (size_t i = 0; !other && i < names.count; i++) {
        const char *file = trp_path_join(path, names.at[i], &arena);
        trp_format_reader *reader = reader_for(file);
        gguf |= reader == trp_read_gguf;
        other = reader ? reader != trp_read_gguf : trp_is_safetensors_file(file);
    }
    trp_arena_free(&arena);
    return gguf && !other;
}

bool trp_is_checkpoint(const char *path)
{
    return trp_path_is_folder(path) || reader_for(path);
}

int trp_read_weights_file(trp_checkpoint *checkpoint, const char *path, trp_error *err)
{
    trp_format_reader *reader = reader_for(path);
    if ((reader ? reader : read_safetensors)(checkpoint, path, err) < 0)
        return trp_fail_at(err, "%s", path);
    return 0;
}
