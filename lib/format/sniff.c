#include "format/sniff.h"

#include <strings.h>

#include "base/json.h"
#include "base/notice.h"
#include "base/utf8.h"

enum {
    SAMPLE_BYTES = 512,      /* enough to tell ids from text */
    MIN_MAGIC_AMONG_IDS = 3, /* ids may begin with a shorter magic number by chance */
};

#define TORCH_LEGACY_MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

static const struct {
    const char *magic; /* a ? stands for any byte */
    const char *what;  /* for the message of a tool that cannot read the format; or NULL */
    trp_binary_format format;
    size_t at;
} formats[] = {
    {"\xff\xfe", "UTF-16 text; convert it with iconv -f UTF-16 -t UTF-8"},
    {"\xfe\xff", "UTF-16 text; convert it with iconv -f UTF-16 -t UTF-8"},
    {"\x1f\x8b\x08", "compressed twice; unpack it once with zcat"},
    {"\x1f\x8b", "gzip data whose start is cut short or damaged"},
    {"\x28\xb5\x2f\xfd", "compressed twice; unpack it once with zstdcat"},
    {"\3757zXZ", "compressed with xz; pipe it through xzcat"},
    {"BZh?1AY&SY", "compressed with bzip2; pipe it through bzcat"},
    {"\x04\x22\x4d\x18", "compressed with lz4; pipe it through lz4cat"},
    {"PK\3\4", "a zip archive or a PyTorch file, which only tev-stat reads, as a named file",
     TRP_FORMAT_ZIP},
    {TORCH_LEGACY_MAGIC, NULL, TRP_FORMAT_TORCH_LEGACY, .at = 2},
    {TORCH_LEGACY_MAGIC, NULL, TRP_FORMAT_TORCH_LEGACY, .at = 11}, /* pickle protocol 4 */
    {"GGUF", NULL, TRP_FORMAT_GGUF}, /* never refused: text may begin with this word */
    {"PAR1\x15", "a Parquet file, which is read only for documents or text, by name and unpacked",
     TRP_FORMAT_ARROW},
    {"ARROW1", "an Arrow file, which is read only for documents or text, by name and unpacked",
     TRP_FORMAT_ARROW},
    {"\xff\xff\xff\xff",
     "an Arrow stream, which is read only for documents or text, by name and "
     "unpacked",
     TRP_FORMAT_ARROW},
    {"MMIDIDX", "a Megatron index, which is read only for documents, by name and unpacked",
     TRP_FORMAT_MEGATRON_INDEX},
    {"\x93NUMPY", "a NumPy file, which is read only for documents", TRP_FORMAT_NUMPY},
    {"\x88\xd8\x34\x01", "an llm.c file, which is read only for documents", TRP_FORMAT_LLMC},
    {"\xa1\xd9\x34\x01", "an llm.c file, which is read only for documents", TRP_FORMAT_LLMC},
    {"version https://git-lfs", "a Git LFS pointer; fetch the file with git lfs pull"},
};

static bool holds(const char *data, size_t size, size_t at, const char *magic)
{
    for (; *magic; magic++, at++)
        if (at >= size || (*magic != '?' && *magic != data[at]))
            return false;
    return true;
}

trp_binary_format trp_sniff_magic(const char *data, size_t size)
{
    for (size_t i = 0; i < TRP_COUNT(formats); i++)
        if (formats[i].format && holds(data, size, formats[i].at, formats[i].magic))
            return formats[i].format;
    return TRP_FORMAT_OTHER;
}

static int refuse_known_format(const trp_source *source, size_t min_magic, trp_error *err)
{
    for (size_t i = 0; i < TRP_COUNT(formats); i++)
        if (formats[i].what && strlen(formats[i].magic) >= min_magic &&
            holds(source->data, source->size, formats[i].at, formats[i].magic))
            return trp_fail(err, "this is %s", formats[i].what);
    if (holds(source->data, source->size, 257, "ustar") && memchr(source->data, 0, 257))
        return trp_fail(err, "this is a tar archive; unpack it, or pipe it through tar -xO");
    return 0;
}

int trp_check_line_ends(const char *line, const char *end, trp_error *err)
{
    const char *cr =
        line < end && end[-1] != '\n' ? memchr(line, '\r', (size_t)(end - line)) : NULL;
    if (cr && trp_json_peek(&(trp_json){cr, end, NULL}) >= 0)
        return trp_fail(err, "lines end in CR alone; convert them with tr '\\r' '\\n'");
    return 0;
}

bool trp_looks_like_markup(const char *data, size_t size)
{
    static const char *const starts[] = {"<!doctype", "<html",   "<head",   "<body", "<?xml",
                                         "<!--",      "<error>", "<title>", "<h1>"};
    trp_json text = {trp_utf8_skip_bom(data, data + size), data + size, NULL};
    trp_json_peek(&text);
    for (size_t i = 0; i < TRP_COUNT(starts); i++)
        if ((size_t)(text.end - text.p) >= strlen(starts[i]) &&
            !strncasecmp(text.p, starts[i], strlen(starts[i])))
            return true;
    return false;
}

/* A frame begins with the 64-bit length of its header. Missing bytes count as zeros. */
static bool header_length_fits(const char *data, size_t size)
{
    uint64_t length = 0;
    memcpy(&length, data, TRP_MIN(size, sizeof length));
    return length <= TRP_MAX_HEADER;
}

bool trp_starts_as_frame(const char *data, size_t size)
{
    return size > 8 && header_length_fits(data, size) && data[8] == '{';
}

/* Text shows itself by its fourth or fifth byte, so a short line on a slow pipe is not held up. */
int trp_sniff_frames(trp_source *source, trp_error *err)
{
    while (source->size <= 8 && !source->ended && header_length_fits(source->data, source->size))
        if (trp_source_need(source, source->size + 1, err) < 0)
            return -1;
    source->is_frames = trp_starts_as_frame(source->data, source->size);
    return 0;
}

int trp_input_unwrap(trp_source *source, trp_error *err)
{
    if (trp_sniff_frames(source, err) < 0 ||
        (!source->is_frames && trp_source_decompress(source) && trp_sniff_frames(source, err) < 0))
        return -1;
    size_t stem = trp_codec_stem(source->name);
    bool named_stream = stem >= 4 && !memcmp(source->name + stem - 4, ".tps", 4);
    if (!source->size && (!source->named_file || named_stream))
        return trp_fail(err, "the input is empty; did the command that writes it fail?");
    if (!source->size)
        trp_notice("%s: the file is empty", source->name);
    return 0;
}

int trp_input_check_text(const trp_source *source, trp_error *err)
{
    if (refuse_known_format(source, 0, err) < 0)
        return -1;
    if (memchr(source->data, 0, TRP_MIN(source->size, 4)))
        return trp_fail(err, "this is not UTF-8 text, and not a tensor stream or safetensors file "
                             "(or its start is damaged, or its header is over 100 MB)");
    return 0;
}

int trp_input_open(trp_source *source, const char *path, trp_error *err)
{
    if (trp_source_attach(source, path, err) < 0 || trp_input_unwrap(source, err) < 0)
        return -1;
    return source->is_frames ? 0 : trp_input_check_text(source, err);
}

int trp_input_load(trp_source *source, const char *path, trp_error *err)
{
    if (trp_input_open(source, path, err) < 0)
        return -1;
    int rc = trp_source_need(source, TRP_MAX_HEADER + 1, err);
    return rc > 0 ? trp_fail(err, "it is over the limit of 100 MB") : rc;
}

/* Whether any of these bytes is a control character that text does not have. */
static bool looks_binary(const char *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if ((uint8_t)data[i] < ' ' && data[i] != '\t' && data[i] != '\n' && data[i] != '\r')
            return true;
    return false;
}

bool trp_has_frame_header(const trp_source *source)
{
    return source->size >= 32 && !memcmp(source->data + 4, "\0\0\0\0{\"", 6) &&
           !looks_binary(source->data + 8, 24);
}

static bool opens_json(const trp_source *source)
{
    const char *end = source->data + TRP_MIN(source->size, SAMPLE_BYTES);
    int first = trp_json_peek(&(trp_json){trp_utf8_skip_bom(source->data, end), end, NULL});
    return first == '{' || first == '[';
}

/* Without --raw-dtype, ids are told from text only to give the right message. */
static int refuse_headerless(const trp_source *source, trp_error *err)
{
    if (refuse_known_format(source, 0, err) < 0)
        return -1;
    if (!looks_binary(source->data, TRP_MIN(source->size, opens_json(source) ? 4 : SAMPLE_BYTES)))
        return 0;
    return trp_fail(err, "this is not UTF-8 text, and not a tensor stream or safetensors file (or "
                         "its start is damaged, or its header is over 100 MB); a raw array of ids "
                         "needs --raw-dtype, and Megatron's .bin needs its .idx");
}

int trp_sniff_token_file(trp_source *source, bool raw_allowed, trp_error *err)
{
    /* A line of JSON must not wait for more bytes, and no magic number begins as JSON does. */
    if ((raw_allowed || (!source->is_frames && !opens_json(source))) &&
        trp_source_need(source, raw_allowed ? SAMPLE_BYTES : 8, err) < 0)
        return -1;
    trp_binary_format format = trp_sniff_magic(source->data, source->size);
    if (format == TRP_FORMAT_NUMPY || format == TRP_FORMAT_LLMC)
        return (int)format;
    if (!raw_allowed)
        return source->is_frames ? TRP_FORMAT_OTHER : refuse_headerless(source, err);
    size_t sample = TRP_MIN(source->size, SAMPLE_BYTES);
    if (trp_has_frame_header(source) || (opens_json(source) && !looks_binary(source->data, sample)))
        return TRP_FORMAT_OTHER;
    if (trp_looks_like_markup(source->data, sample))
        return trp_fail(err, "this is HTML or XML, not ids; did its download fail?");
    return refuse_known_format(source, MIN_MAGIC_AMONG_IDS, err) < 0 ? -1 : TRP_FORMAT_RAW_IDS;
}
