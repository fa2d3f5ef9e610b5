#include "base/notice.h"
#include "corpus/export.h"
#include "corpus/reader.h"
#include "record/doc_fields.h"
#include "report/report.h"
#include "run/input_folders.h"
#include "run/outputs.h"

typedef struct {
    const trp_cat_job *job;
    trp_writer *writer; /* writer and export are NULL under --summary and --check */
    trp_export *export;
    trp_summary summary;
    int64_t items, documents, documents_out;
    size_t first; /* the first document of the last record that --skip leaves */
    trp_arena arena;
} copier;

static bool selected(trp_strings names, const char *name)
{
    for (size_t i = 0; i < names.count; i++)
        if (trp_same(names.at[i], name))
            return true;
    return !names.count;
}

/* The first document that lacks the document field, or the count of documents. */
static size_t first_without(const trp_doc_table *docs, const char *name, trp_arena *arena)
{
    for (size_t d = 0; d < docs->count; d++) {
        trp_meta fields = trp_doc_fields_parse(trp_doc_fields(docs, d), arena);
        if (!trp_meta_find(&fields, name))
            return d;
    }
    return docs->count;
}

/* On failure, *bad_index is the document at fault. */
static int check_selected(const trp_record *record, trp_strings names, size_t *bad_index,
                          trp_arena *arena, trp_error *err)
{
    bool documents = trp_record_holds_documents(record);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.at[i];
        bool listed = (trp_same(name, "bytes") && record->docs.bytes) ||
                      (trp_same(name, "doc_id") && documents) || trp_same(name, "meta");
        if (listed || trp_record_find(record, name))
            continue;
        *bad_index = first_without(&record->docs, name, arena);
        if (!documents || *bad_index < record->docs.count)
            return trp_fail(err, "--select %s: the record has no such tensor%s", name,
                            documents ? " or field" : "");
    }
    return 0;
}

static const char *const *selected_fields(const trp_doc_table *docs, trp_strings names,
                                          trp_arena *arena)
{
    const char **texts = trp_arena_alloc(arena, docs->count, sizeof *texts);
    for (size_t d = 0; d < docs->count; d++) {
        trp_meta all = trp_doc_fields_parse(docs->fields[d], arena), kept = {0};
        for (size_t i = 0; i < names.count; i++)
            trp_meta_set(&kept, names.at[i], trp_meta_find(&all, names.at[i]), arena);
        texts[d] = trp_doc_fields_text(&kept, arena);
    }
    return texts;
}

/* Documents cannot do without their ids, and meta always stays. */
static void keep_selected(trp_record *record, trp_strings names, trp_arena *arena)
{
    size_t kept = trp_record_holds_documents(record);
    for (size_t i = kept; i < record->count; i++)
        if (selected(names, record->tensors[i].name))
            record->tensors[kept++] = record->tensors[i];
    record->count = kept;
    if (!selected(names, "bytes"))
        record->docs.bytes = NULL;
    if (names.count && record->docs.fields)
        record->docs.fields = selected_fields(&record->docs, names, arena);
}

/* Narrows the record to what --skip and --take leave of it, and says whether that is anything. */
static bool narrow(copier *c, trp_record *record)
{
    const trp_cat_job *job = c->job;
    bool documents = trp_record_holds_documents(record);
    int64_t n = documents ? (int64_t)record->docs.count : 1, place = c->documents;
    int64_t first = TRP_MAX(job->skip - c->items, 0);
    int64_t end = job->take == TRP_UNSET ? n : TRP_MIN(job->skip + job->take - c->items, n);
    c->items += n;
    c->documents += documents ? n : 0;
    if (first >= end)
        return false;
    c->first = (size_t)first;
    if (!documents) {
        *record = trp_record_view(record, &c->arena);
        return true;
    }
    size_t count = (size_t)(end - first);
    *record = trp_documents_slice(record, c->first, count, &c->arena);
    /* A doc_id is written out if the document's position changes, or if --select asks for it. */
    bool asked = job->select.count && selected(job->select, "doc_id");
    if (!record->docs.doc_id && (place + first != c->documents_out || asked)) {
        int64_t *ids = trp_arena_alloc(&c->arena, count, sizeof *ids);
        trp_fill(ids, TRP_I64, place + first, 1, count);
        record->docs.doc_id = ids;
    }
    c->documents_out += end - first;
    return true;
}

static int put(copier *c, trp_reader *reader, trp_record *record, trp_error *err)
{
    size_t bad_index = 0;
    if (c->export && trp_export_put(c->export, record, &bad_index, err) < 0)
        return bad_index == SIZE_MAX ? -1
                                     : trp_reader_add_location(reader, c->first + bad_index, err);
    if (c->export)
        return 0;
    bool absent = check_selected(record, c->job->select, &bad_index, &c->arena, err) < 0;
    if (absent && !c->writer)
        trp_notice_once("%s", err->message);
    if (c->writer ? absent : trp_summary_add(&c->summary, record, &c->arena, err) < 0)
        return trp_reader_add_location(reader, c->writer ? c->first + bad_index : 0, err);
    keep_selected(record, c->job->select, &c->arena);
    return c->writer ? trp_writer_put(c->writer, record, err) : 0;
}

static int copy_all(copier *c, const trp_io *io, trp_error *err)
{
    const trp_cat_job *job = c->job;
    const char *kept[TRP_MAX_KEPT];
    trp_read_options options = {.kind = c->export ? TRP_DOCUMENTS : TRP_ANY_RECORDS,
                                .field = job->field,
                                .keep = {kept, 0},
                                .raw = &io->raw};
    for (size_t i = 0; i < job->keep.count + job->select.count && i < TRP_MAX_KEPT; i++) {
        const char *name =
            i < job->keep.count ? job->keep.at[i] : job->select.at[i - job->keep.count];
        if (!trp_is_reserved_name(name) && !trp_same(name, "input_ids"))
            kept[options.keep.count++] = name;
    }
    trp_reader *reader = trp_reader_new(io->files, options);
    trp_record record;
    int rc = 0;
    while (rc >= 0 && (job->take == TRP_UNSET || c->items < job->skip + job->take) &&
           (rc = trp_reader_next(reader, &record, err)) > 0) {
        trp_arena_reset(&c->arena);
        if (narrow(c, &record))
            rc = put(c, reader, &record, err);
    }
    trp_reader_free(reader);
    trp_arena_free(&c->arena);
    return rc;
}

static int export_all(copier *c, const trp_io *io, trp_error *err)
{
    const trp_cat_job *job = c->job;
    if (job->summary || job->check || job->select.count || io->json)
        return trp_misuse(err, "--to takes no --summary, --check, --select or --json");
    int rc = trp_export_open(
        &c->export,
        (trp_export_options){
            .format = job->to, .path = io->output, .vocab_size = job->vocab_size, .raw = io->raw},
        err);
    if (rc == 0)
        rc = trp_output_check_not_input(io->output ? trp_input_file(io->output, &c->arena) : NULL,
                                        io->files, err);
    if (rc == 0 && (rc = trp_inputs_check(io->files, err)) == 0 && (rc = copy_all(c, io, err)) >= 0)
        rc = trp_export_commit(c->export, err);
    trp_export_free(c->export);
    trp_arena_free(&c->arena);
    return rc;
}

int trp_run_cat(const trp_io *io, const trp_cat_job *job, trp_error *err)
{
    copier c = {.job = job};
    if (job->vocab_size != TRP_UNSET && job->to != TRP_TO_MEGATRON)
        return trp_misuse(err, "--vocab-size is for --to megatron");
    if (job->to != TRP_UNSET)
        return export_all(&c, io, err);
    if (job->summary) {
        trp_sink *sink;
        trp_buf line = {0};
        int rc = trp_reports_open(&sink, io, err);
        if (rc == 0)
            rc = trp_output_check_not_input(io->output, io->files, err);
        if (rc == 0 && (rc = copy_all(&c, io, err)) >= 0) {
            trp_report_summary(&line, &c.summary);
            rc = trp_sink_write(sink, &line, err);
        }
        trp_buf_free(&line);
        return trp_reports_close(sink, io, rc, err);
    }
    if (job->check && io->output)
        return trp_misuse(err, "--check writes nothing, so it takes no -o");
    if (job->check)
        return trp_inputs_check(io->files, err) < 0 || copy_all(&c, io, err) < 0 ? -1 : 0;
    trp_outputs outputs;
    int rc = trp_outputs_open(&outputs, io, 0, 0, err);
    c.writer = outputs.writers[0];
    return trp_outputs_close(&outputs, rc < 0 ? rc : copy_all(&c, io, err), NULL, err);
}
