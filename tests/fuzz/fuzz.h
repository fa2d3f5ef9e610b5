/* What the fuzz targets share. A target hands one input to a parser, uses all that comes out, and
 * aborts if any of it is wrong. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "corpus/reader.h"
#include "run/run.h"

/* Returns 0 if the input is accepted, else -1. It may change data. */
typedef int fuzz_target(char *data, size_t size, trp_error *err);

/* clang-format off */
#define FUZZ_TARGETS(X) \
    X(adapter) X(arrays) X(blend) X(config) X(frames) X(gguf) X(index) X(json_array) X(jsonl) \
    X(mark) X(megatron) X(precompiled) X(sentencepiece) X(text) X(tokenizer) X(torch)
/* clang-format on */
#define FUZZ_DECLARE(name) fuzz_target fuzz_##name;
FUZZ_TARGETS(FUZZ_DECLARE)

/* Exits if there is no such target. */
void fuzz_choose(const char *name);
int fuzz_run(const void *data, size_t size, trp_error *err);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_abort(const char *file, int line, const char *condition);

/* Both are empty when a target starts. */
extern trp_arena fuzz_arena;
extern const char *fuzz_folder;

/* Writes the input to the folder under this name; or, if it is what `tail -n +1` prints of several
 * files, as those files. Returns the path of the first. */
const char *fuzz_unpack(const char *data, size_t size, const char *name);

/* Reads every byte, for the sanitizers to see. */
void fuzz_touch(const void *data, size_t size);

/* Runs read on mapped files and, if it succeeds, on the same bytes as a slow pipe gives them. It
 * must then append the same to out. */
typedef int fuzz_reader(const char *path, const void *options, trp_buf *out, trp_error *err);
int fuzz_both_ways(fuzz_reader *read, const char *path, const void *options, trp_error *err);
extern bool fuzz_piped; /* during the second run */

/* Reads all records both ways, and passes them to the code that the tools would. */
int fuzz_records(const char *path, trp_read_options options, trp_error *err);

/* Unpacks the input under this name, opens the folder as a tokenizer, and encodes and decodes. */
int fuzz_tokenizer_file(const char *data, size_t size, const char *name, trp_error *err);

/* Reads all tensors of a checkpoint, as tev-stat and as val-eval do. */
int fuzz_weights(const char *path, trp_error *err);
void fuzz_touch_stored(const trp_stored *stored);

/* Gives each frame of a stream the checksum that it needs, and a header that ends in spaces the
 * length that it has, or few changes would get past them. */
void fuzz_repair_frames(char *data, size_t size);

/* Writes small files of documents to the folder: a, b, and g, which has groups. */
void fuzz_put_sources(void);
/* Runs pack-collate on a file of the folder, as a blend if its name ends in .json. mark may be
 * NULL. */
int fuzz_pack(const char *name, trp_pack_options options, const char *mark, trp_error *err);
