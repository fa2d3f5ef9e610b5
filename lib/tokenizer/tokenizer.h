/* Text to token ids, and back. */
#pragma once

#include "record/vocab.h"
#include "tokenizer/char_table.h"

typedef struct trp_tokenizer trp_tokenizer;

typedef enum { TRP_NOT_SET, TRP_OFF, TRP_ON } trp_setting;

/* Its functions may run on several threads at once, each with its own thread id of the pool. */
struct trp_tokenizer {
    trp_vocab vocab;                          /* its special ids are sorted */
    int64_t bos_id, eos_id, unk_id;           /* or TRP_UNSET */
    trp_ints before, after;                   /* the tokenizer's own template */
    bool split_special;                       /* split_special_tokens in tokenizer_config.json */
    trp_setting add_bos_token, add_eos_token; /* also there; they only draw warnings */
    /* A text of only these characters has their ids, none of them unknown; or NULL. */
    const trp_char_table *alphabet;
    /* Appends int32_t ids. Returns how many characters it has dropped, for want of any id. */
    int64_t (*encode)(const trp_tokenizer *tokenizer, const char *text, size_t size,
                      bool split_special, int thread_id, trp_buf *ids, trp_error *err);
    /* Appends text. The ids are below vocab.size. */
    int (*decode)(const trp_tokenizer *tokenizer, const int32_t *ids, size_t count, int thread_id,
                  trp_buf *text, trp_error *err);
    /* True if the text of any ids A, id, B is that of A, id and then what id, B has beyond that of
     * id alone; provided that the latter is UTF-8, not empty, and without U+FFFD. */
    bool (*may_divide_at)(const trp_tokenizer *tokenizer, int32_t id);
    struct trp_pipeline *pipeline; /* NULL if it is built in */
};

/* Whether the folder has one of the files that trp_tokenizer_open reads a vocabulary from. */
bool trp_tokenizer_is_in(const char *folder, trp_arena *arena);
/* If *name is a hub name in the Hugging Face cache, replaces it by the folder there. */
TRP_CHECKED int trp_tokenizer_resolve(const char **name, trp_arena *arena, trp_error *err);

/* name is esm2, bytes, a tokenizer.json, a vocab.txt, a tokenizer.model, or a folder with one. Only
 * a tokenizer that is opened for decoding can decode. *tokenizer is NULL after a failure. */
TRP_CHECKED int trp_tokenizer_open(const trp_tokenizer **tokenizer, const char *name, bool decoding,
                                   trp_error *err);
void trp_tokenizer_close(const trp_tokenizer *tokenizer);

/* esm2 or bytes; NULL for any other name. */
const trp_tokenizer *trp_tokenizer_builtin(const char *name);

/* Which special tokens a document gets. bos and eos need a tokenizer that has them. */
typedef struct {
    bool no_template, bos, eos;
    bool split; /* special tokens in the text are ordinary characters */
} trp_specials;

/* Warns if add_bos_token or add_eos_token disagrees with the template, and specials leaves it so.
 */
void trp_tokenizer_warn_of_settings(const trp_tokenizer *tokenizer, trp_specials specials);

/* What texts have lost: tokens that are the unknown one, and characters with no id at all. */
typedef struct {
    int64_t unknown, dropped;
} trp_token_losses;

/* Appends the int32_t ids of a whole document, and adds to losses. */
TRP_CHECKED int trp_tokenize(const trp_tokenizer *tokenizer, trp_specials specials,
                             const char *text, size_t size, int thread_id, trp_buf *ids,
                             trp_token_losses *losses, trp_error *err);

/* The last step of that: obeys bos and eos for the document whose ids are those from start on. */
void trp_add_bos_and_eos(const trp_tokenizer *tokenizer, trp_specials specials, trp_buf *ids,
                         size_t start);
