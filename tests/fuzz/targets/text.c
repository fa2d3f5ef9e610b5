/* What tok-encode reads: FASTA, FASTQ, JSON and plain text; and val-eval's saved reports. */
#include "../fuzz.h"
#include "corpus/text_fields.h"
#include "report/breakdown.h"
#include "tokenizer/tokenizer.h"

static int read_texts(const char *path, const void *format, trp_buf *out, trp_error *err)
{
    const char *kept[] = {"name", "description"};
    trp_text_options options = {.format = *(const int *)format, .field = "text", .keep = {kept, 2}};
    trp_text_fields fields = {0};
    trp_text_file file;
    trp_buf text = {0}, scratch = {0}, ids = {0};
    const trp_text_entry *entries;
    size_t count;
    int rc = trp_text_open(&file, path, options, err);
    while (rc >= 0 && (rc = trp_text_next(&file, &entries, &count, err)) > 0) {
        for (size_t i = 0; rc >= 0 && i < count; i++) {
            if ((rc = (int)trp_text_extract(&file, &entries[i], &text, &scratch, err)) == 0)
                rc = trp_tokenize(trp_tokenizer_builtin("esm2"), (trp_specials){0}, text.data,
                                  text.size, 0, &ids, &(trp_token_losses){0}, err);
            if (rc == 0 && trp_text_fields_check(&file, err) == 0)
                rc = trp_text_fields_add(&fields, &file, &entries[i], err);
            trp_buf_add(out, text.data, text.size);
            trp_buf_add(out, &entries[i].line, sizeof entries[i].line);
        }
    }
    for (size_t i = 0; i < TRP_LENGTH(fields.texts, char *); i++)
        trp_buf_puts(out, TRP_ITEMS(fields.texts, char *)[i]);
    trp_text_fields_free(&fields);
    trp_buf_free(&text);
    trp_buf_free(&scratch);
    trp_buf_free(&ids);
    trp_text_close(&file);
    return rc;
}

static int add_report(void *all, const char *line, size_t size, trp_arena *arena, trp_error *err)
{
    trp_validation report;
    if (trp_validation_parse(&report, line, size, arena, err) < 0)
        return -1;
    return trp_validations_add((trp_validations *)all + (report.by != NULL), &report, err);
}

static int merge_reports(const char *path, trp_error *err)
{
    trp_validations all[2] = {0}; /* the reports without "by", and those with it */
    trp_buf order = {0}, out = {0};
    int rc = trp_text_each_line(path, add_report, all, err);
    if (rc == 0)
        rc = trp_breakdown_finish(&all[0], &all[1], NULL, &order, err);
    for (size_t i = 0; i < TRP_LENGTH(order, void *); i++)
        trp_validation_print(&out, TRP_ITEMS(order, trp_validation *)[i], &fuzz_arena);
    trp_buf_free(&order);
    trp_buf_free(&out);
    trp_validations_free(&all[0]);
    trp_validations_free(&all[1]);
    return all[0].count ? rc : -1;
}

int fuzz_text(char *data, size_t size, trp_error *err)
{
    const char *path = fuzz_unpack(data, size, "in");
    /* A wrong guess must not keep the input from a format's reader. Tables are arrow-cat's. */
    int formats[] = {TRP_JSONL, TRP_FASTA, TRP_FASTQ, TRP_PLAIN, TRP_LINES, TRP_JSON_ARRAY_FILE};
    fuzz_both_ways(read_texts, path, &formats[size % TRP_COUNT(formats)], err);
    return merge_reports(path, err) == 0 ? 0
                                         : fuzz_both_ways(read_texts, path, &(int){TRP_UNSET}, err);
}
