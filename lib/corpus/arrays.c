/* The token files that are little more than their array: raw ones, with OLMo's table of documents
 * or without, NumPy's, and llm.c's. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/utf8.h"
#include "corpus/tokens.h"
#include "io/foreign.h"

/* Reads a CSV field that is a place, and the comma after it. */
static bool read_place(trp_json *row, int64_t *place)
{
    trp_number number;
    bool quoted = trp_json_eat(row, '"');
    if (!trp_json_number(row, &number) || !trp_number_whole(&number) ||
        (quoted && !trp_json_eat(row, '"')))
        return false;
    *place = number.integer;
    return trp_json_eat(row, ',') || trp_json_peek(row) < 0;
}

/* Takes the next row that is not blank off the table. A quoted field may hold newlines. */
static int next_row(trp_token_file *file, trp_json *row, trp_error *err)
{
    trp_source *table = &file->index;
    do {
        size_t size = 0, stop;
        bool quoted = false;
        do {
            int rc = trp_source_line(table, size, true, &stop, err);
            if (rc <= 0)
                return rc == 0 && quoted ? trp_fail(err, "a quote is not closed") : rc;
            for (file->line++; size < stop; size++)
                quoted ^= table->data[size] == '"';
        } while (quoted);
        const char *end = table->data + size;
        *row = (trp_json){trp_utf8_skip_mark(table->data, end), end, NULL};
        trp_source_skip(table, size);
    } while (trp_json_peek(row) < 0);
    return 1;
}

static int read_row(trp_token_file *file, trp_error *err)
{
    trp_json row;
    int64_t start, stop;
    int rc = next_row(file, &row, err);
    if (rc <= 0)
        return rc;
    if (trp_check_line_ends(row.p, row.end, err) < 0)
        return -1;
    if (!read_place(&row, &start) || !read_place(&row, &stop))
        return trp_fail(err, "expected a document's start and end, as in 0,512,...");
    if (start != file->start || stop < start)
        return trp_fail(err,
                        "a document from %" PRId64 " to %" PRId64 " cannot follow one that "
                        "ends at %" PRId64,
                        start, stop, file->start);
    file->stop = stop;
    return 1;
}

static int next_in_table(trp_token_file *file, trp_error *err)
{
    int rc = read_row(file, err);
    return rc < 0 ? trp_fail_at(err, "%s: line %" PRId64, file->index.name, file->line) : rc;
}

static int set_eos(trp_token_file *file, int64_t eos_id, trp_error *err)
{
    int64_t stored;
    trp_convert(&stored, file->dtype, &eos_id, TRP_I64, 1);
    if (trp_int_at(&stored, file->dtype, 0) != eos_id)
        return trp_misuse(err, "--eos-id %" PRId64 " cannot occur among ids of type %s", eos_id,
                          trp_dtype_name(file->dtype));
    file->eos_id = eos_id;
    return 0;
}

/* Documents end where a table beside the file says, else at --eos-id. */
static int divide(trp_token_file *file, const char *path, const trp_raw_flags *flags,
                  trp_error *err)
{
    char *stem = trp_arena_copy(&file->arena, path, trp_codec_stem(path));
    char *dot = strrchr(stem, '.');
    if (dot && !strchr(dot, '/'))
        *dot = 0;
    const char *table = trp_arena_printf(&file->arena, "%s.csv.gz", stem);
    if (!trp_same(path, "-") && access(table, F_OK) == 0) {
        file->next_stop = next_in_table;
        return trp_source_open(&file->index, table, err) < 0 ? trp_fail_at(err, "%s", table) : 0;
    }
    if (flags->eos_id == TRP_UNSET)
        return trp_misuse(err, "nothing says where its documents end; give --eos-id");
    return set_eos(file, flags->eos_id, err);
}

int trp_raw_open(trp_token_file *file, const char *path, const trp_raw_flags *flags, trp_error *err)
{
    file->dtype = trp_raw_dtype(flags);
    return divide(file, path, flags, err);
}

static int need_header(trp_source *source, size_t size, trp_error *err)
{
    int rc = trp_source_need(source, size, err);
    return rc == 0 ? trp_fail(err, "cut short in its header") : rc;
}

int trp_llmc_open(trp_token_file *file, const char *path, const trp_raw_flags *flags,
                  trp_error *err)
{
    static const struct {
        int32_t magic, version;
        trp_dtype dtype;
        int64_t eos_id;
    } kinds[] = {{20240520, 1, TRP_U16, 50256}, {20240801, 7, TRP_U32, 128000}};
    struct {
        int32_t magic, version, count, unused[253];
    } header;
    (void)path;
    if (need_header(file->source, sizeof header, err) < 0)
        return -1;
    memcpy(&header, file->source->data, sizeof header);
    trp_source_skip(file->source, sizeof header);
    if (header.count < 0)
        return trp_fail(err, "its llm.c header gives %d tokens", header.count);
    for (size_t i = 0; i < TRP_COUNT(kinds); i++) {
        if (header.magic != kinds[i].magic || header.version != kinds[i].version)
            continue;
        file->dtype = kinds[i].dtype;
        file->total = header.count;
        file->eos_leads = true;
        return set_eos(file, flags->eos_id == TRP_UNSET ? kinds[i].eos_id : flags->eos_id, err);
    }
    return trp_fail(err, "version %d of llm.c's header is unknown", header.version);
}

/* The text after a key of the Python dictionary that is a NumPy header; "" without the key. */
static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static trp_dtype numpy_dtype(const char *descr)
{
    static const char *const names[] = {
        [TRP_U8] = "|u1", [TRP_U16] = "<u2", [TRP_U32] = "<u4", [TRP_U64] = "<u8",
        [TRP_I8] = "|i1", [TRP_I16] = "<i2", [TRP_I32] = "<i4", [TRP_I64] = "<i8"};
    for (trp_dtype dtype = TRP_U8; dtype <= TRP_I64; dtype++)
        if (!strncmp(descr, names[dtype], 3))
            return dtype;
    return TRP_OPAQUE;
}

/* Reads (N,) or (N, M), and returns the number of dimensions; 0 for anything else. */
static int numpy_shape(const char *text, int64_t shape[static 2])
{
    int ndim = 0;
    if (*text++ != '(')
        return 0;
    for (char *end; ndim < 2 && *text >= '0' && *text <= '9'; text = end + strspn(end, "L, "))
        shape[ndim++] = strtoll(text, &end, 10);
    return *text == ')' ? ndim : 0;
}

static int next_numpy_row(trp_token_file *file, trp_error *err)
{
    (void)err;
    if (file->document == file->documents)
        return 0;
    file->stop = file->start + file->row_length;
    return 1;
}

static int take_numpy_header(trp_token_file *file, const char **header, trp_error *err)
{
    trp_source *source = file->source;
    if (need_header(source, 12, err) < 0)
        return -1;
    int version = (uint8_t)source->data[6];
    if (version < 1 || version > 3)
        return trp_fail(err, "version %d of NumPy's format is unknown", version);
    size_t start = version == 1 ? 10 : 12;
    size_t size = (size_t)trp_int_at(source->data + 8, version == 1 ? TRP_U16 : TRP_U32, 0);
    if (size > TRP_MAX_HEADER)
        return trp_fail(err, "its NumPy header is over 100 MB");
    if (need_header(source, start + size, err) < 0)
        return -1;
    *header = trp_arena_copy(&file->arena, source->data + start, size);
    trp_source_skip(source, start + size);
    return 0;
}

int trp_numpy_open(trp_token_file *file, const char *path, const trp_raw_flags *flags,
                   trp_error *err)
{
    const char *header;
    if (take_numpy_header(file, &header, err) < 0)
        return -1;
    const char *descr = value_of(header, "descr"), *dimensions = value_of(header, "shape");
    if ((file->dtype = numpy_dtype(descr)) == TRP_OPAQUE)
        return trp_fail(err, "its NumPy type is '%.*s', but ids are little-endian integers",
                        (int)TRP_MIN(strcspn(descr, "'\""), 40), descr);
    int64_t shape[2] = {0, 1};
    int ndim = numpy_shape(dimensions, shape);
    if (!ndim || !shape[1] || __builtin_mul_overflow(shape[0], shape[1], &file->total))
        return trp_fail(err, "its NumPy shape is %.*s), not (tokens,) or (documents, tokens)",
                        (int)TRP_MIN(strcspn(dimensions, ")"), 80), dimensions);
    if (ndim == 1)
        return divide(file, path, flags, err);
    if (strncmp(value_of(header, "fortran_order"), "False", 5) != 0)
        return trp_fail(err, "it is in Fortran order; save numpy.ascontiguousarray of it");
    file->documents = shape[0];
    file->row_length = shape[1];
    file->next_stop = next_numpy_row;
    return 0;
}
