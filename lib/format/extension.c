#include "format/extension.h"

#include <strings.h>

#include "base/util.h"

static const char *const extensions[][12] = {
    [TRP_NAMED_JSON] = {".json", ".jsonl", ".ndjson"},
    [TRP_NAMED_CSV] = {".csv"},
    [TRP_NAMED_TSV] = {".tsv"},
    [TRP_NAMED_ARROW] = {".parquet", ".arrow", ".feather"},
    [TRP_NAMED_SEQUENCES] = {".fasta", ".fa", ".faa", ".fna", ".ffn", ".fas", ".a2m", ".a3m",
                             ".fastq", ".fq"},
    [TRP_NAMED_TEXT] = {".txt"},
    [TRP_NAMED_TOKENS] = {".bin", ".idx", ".npy", ".ds"},
    [TRP_NAMED_STREAM] = {".tps"},
    [TRP_NAMED_TENSORS] = {".safetensors", ".pt", ".pth", ".npz", ".h5", ".hdf5", ".pkl"},
    [TRP_NAMED_MARKUP] = {".html", ".htm", ".xhtml", ".xml"},
};

/* The length of whichever extension the first size bytes of path have, or 0. */
static size_t extension_length(const char *path, size_t size, const char *const *choices)
{
    const char *dot = memrchr(path, '.', size);
    size_t n = dot ? (size_t)(path + size - dot) : 0;
    /* The first letter rules out most choices, and a blend asks this of thousands of files. */
    for (; n > 1 && *choices; choices++)
        if ((dot[1] | 0x20) == (*choices)[1] && !strncasecmp(dot, *choices, n) && !(*choices)[n])
            return n;
    return 0;
}

size_t trp_uncompressed_name_length(const char *path)
{
    static const char *const compressed[] = {".gz",  ".gzip", ".bgz", ".zst", ".zstd", ".xz",
                                             ".bz2", ".lz4",  ".zip", ".tar", ".tgz",  NULL};
    return strlen(path) - extension_length(path, strlen(path), compressed);
}

trp_extension trp_extension_of(const char *path)
{
    size_t size = trp_uncompressed_name_length(path);
    for (size_t kind = 0; kind < TRP_COUNT(extensions); kind++)
        if (extension_length(path, size, extensions[kind]))
            return (trp_extension)kind;
    return TRP_NAMED_OTHER;
}

size_t trp_name_stem_length(const char *path)
{
    size_t size = trp_uncompressed_name_length(path);
    return size - extension_length(path, size, extensions[trp_extension_of(path)]);
}
