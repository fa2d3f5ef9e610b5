#include "run/dna.h"

#include "corpus/reader.h"
#include "run/outputs.h"

int trp_run_dna(const trp_io *io, const trp_dna_options *options, trp_read_options reading,
                trp_error *err)
{
    trp_arena arena = {0}, lasting = {0};
    trp_read_options read = {
        .kind = TRP_DOCUMENTS, .field = reading.field, .raw = &io->raw, .in_place = true};
    read.keep = trp_names_to_keep(reading.keep, NULL, &lasting);
    trp_reader *reader = trp_reader_new(io->files, read);
    trp_dna_prep prep = trp_dna_prep_make(options, io->raw.eos_id);
    trp_record docs, prepared;
    size_t bad_index;
    trp_outputs outputs;
    int rc = trp_outputs_open(&outputs, io, 0, 0, err);
    while (rc >= 0 && (rc = trp_reader_next(reader, &docs, err)) > 0) {
        trp_arena_reset(&arena);
        rc = trp_dna_prepare(&prep, &docs, &prepared, &bad_index, &arena, err) < 0
                 ? trp_reader_add_location(reader, bad_index, err)
                 : trp_writer_put(outputs.writers[0], &prepared, err);
    }
    trp_dna_prep_free(&prep);
    trp_reader_free(reader);
    trp_arena_free(&arena);
    trp_arena_free(&lasting);
    return trp_outputs_close(&outputs, rc, NULL, err);
}
