#include "tokenizer/chat_renderer.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/print.h"
#include "base/utf8.h"
#include "format/sniff.h"
#include "tokenizer/pipeline.h"

const char *const trp_loss_on_names[] = {"assistant", "last", "all", NULL};

/* Begins each reply. Stray output would otherwise pass for a size, and be waited for. */
static const char MAGIC[] = "trp-chat";

enum { READ_BYTES = 1 << 20 };

static int print_template(trp_buf *out, const char *path, trp_error *err)
{
    trp_source source;
    int rc = trp_input_load(&source, path, err);
    if (rc >= 0 && !source.size)
        rc = trp_fail(err, "the file is empty");
    if (rc >= 0 && !trp_utf8_is_valid(source.data, source.size))
        rc = trp_fail(err, "it is not UTF-8");
    if (rc >= 0) {
        const char *end = source.data + source.size, *text = trp_utf8_skip_bom(source.data, end);
        trp_print_string(out, text, (size_t)(end - text));
    }
    trp_source_close(&source);
    return rc < 0 ? trp_fail_at(err, "--chat-template %s", path) : 0;
}

static void print_tokens(trp_buf *out, const trp_tokenizer *t)
{
    const trp_pipeline *p = t->pipeline;
    const struct {
        const char *key;
        int64_t id;
    } named[] = {{"bos_token", t->bos_id}, {"eos_token", t->eos_id}};
    trp_buf_puts(out, ",\"named_tokens\":{");
    for (size_t i = 0; p && i < TRP_COUNT(named); i++) {
        trp_span token = trp_pipeline_id_to_token(p, named[i].id);
        if (token.at) {
            trp_print_key(out, named[i].key);
            trp_print_string(out, token.at, token.size);
        }
    }
    trp_buf_puts(out, "},\"special_tokens\":[");
    for (size_t i = 0, listed = 0; p && i < t->vocab.special_ids.count; i++) {
        trp_span token = trp_id_to_token(&p->added, t->vocab.special_ids.at[i]);
        if (token.at) {
            trp_buf_puts(out, listed++ ? "," : "");
            trp_print_string(out, token.at, token.size);
        }
    }
    trp_buf_puts(out, "]");
}

int trp_chat_settings(trp_buf *out, const trp_tokenizer *tokenizer, const trp_chat_options *options,
                      trp_error *err)
{
    trp_buf_printf(out, "{\"split_special\":%s",
                   options->split_special || tokenizer->split_special ? "true" : "false");
    trp_buf_printf(out, ",\"adds_eos\":%s", options->adds_eos ? "true" : "false");
    trp_member_text(out, "folder", tokenizer->pipeline ? tokenizer->pipeline->folder : NULL);
    trp_member_text(out, "loss_on", trp_loss_on_names[options->loss_on]);
    trp_member_text(out, "field", options->field);
    trp_member_text(out, "prompt_field", options->prompt_field);
    print_tokens(out, tokenizer);
    trp_buf_puts(out, ",\"choices\":[");
    for (size_t i = 0; i < options->choices.count; i++) {
        trp_buf_puts(out, i ? "," : "");
        trp_print_text(out, options->choices.at[i]);
    }
    trp_buf_puts(out, "],\"template\":");
    if (!options->template_file)
        trp_buf_puts(out, "null");
    else if (print_template(out, options->template_file, err) < 0)
        return -1;
    trp_buf_puts(out, "}");
    return 0;
}

static int refuse_reply(trp_error *err)
{
    return trp_fail(err, "chat-render gave no proper reply; is it from the same version of "
                         "trainpipe, and does nothing else write to its output?");
}

/* Replaces the reply with the next size bytes. */
static int receive(trp_chat_renderer *r, uint64_t size, trp_error *err)
{
    for (r->reply.size = r->read = 0; r->reply.size < size;) {
        size_t room = (size_t)TRP_MIN(size - r->reply.size, (uint64_t)READ_BYTES);
        ssize_t n = trp_child_read(&r->child, trp_buf_room(&r->reply, room), room, err);
        if (n < 0 && WIFSIGNALED(r->child.status) && WTERMSIG(r->child.status) == SIGPROF)
            return trp_fail(err, "the chat template takes too long over one conversation; "
                                 "TRAINPIPE_TEMPLATE_SECONDS raises the limit");
        if (n <= 0)
            return n < 0 ? -1 : refuse_reply(err);
        r->reply.size += (size_t)n;
    }
    return 0;
}

static int exchange(trp_chat_renderer *r, const trp_buf *request, trp_error *err)
{
    uint64_t size = request->size;
    if (trp_child_write(&r->child, &size, sizeof size, err) < 0 ||
        trp_child_write(&r->child, request->data, request->size, err) < 0 ||
        receive(r, strlen(MAGIC) + sizeof size, err) < 0)
        return -1;
    if (memcmp(r->reply.data, MAGIC, strlen(MAGIC)) != 0)
        return refuse_reply(err);
    memcpy(&size, r->reply.data + strlen(MAGIC), sizeof size);
    return receive(r, size, err);
}

/* The take functions read the reply. Past its end they give nothing, and set garbled. */

static const uint32_t *take_words(trp_chat_renderer *r, size_t count)
{
    r->garbled |= count > (r->reply.size - r->read) / sizeof(uint32_t);
    if (r->garbled)
        return NULL;
    const uint32_t *words = TRP_ITEMS(r->reply, uint32_t) + r->read / sizeof(uint32_t);
    r->read += count * sizeof(uint32_t);
    return words;
}

static size_t take_number(trp_chat_renderer *r)
{
    const uint32_t *number = take_words(r, 1);
    return number ? *number : 0;
}

static trp_span take_string(trp_chat_renderer *r)
{
    size_t size = take_number(r);
    const uint32_t *words = take_words(r, (size + sizeof *words - 1) / sizeof *words);
    return words ? (trp_span){(const char *)words, size} : TRP_SPAN("");
}

static trp_text_offsets take_offsets(trp_chat_renderer *r, trp_span text)
{
    size_t count = take_number(r);
    const uint32_t *words = take_words(r, count);
    for (size_t i = 0; words && i < count; i++)
        r->garbled |= words[i] > (i + 1 < count ? words[i + 1] : text.size);
    return (trp_text_offsets){words, words ? count : 0};
}

int trp_chat_start(trp_chat_renderer *r, const trp_buf *settings, trp_error *err)
{
    if (r->child.name)
        return 0;
    const char *argv[] = {"chat-render", "--serve", NULL};
    if (trp_child_start_with_input(&r->child, argv, "chat", err) < 0 ||
        exchange(r, settings, err) < 0)
        return -1;
    trp_span fault = take_string(r);
    if (r->garbled)
        return refuse_reply(err);
    return fault.size ? trp_fail(err, "%.*s", (int)fault.size, fault.at) : 0;
}

int trp_chat_next(trp_chat_renderer *r, trp_buf *documents, trp_error *err)
{
    size_t count = take_number(r);
    documents->size = 0;
    if (!count) {
        trp_span fault = take_string(r);
        return trp_fail(err, "%.*s", (int)fault.size, fault.at);
    }
    while (count-- && !r->garbled) {
        trp_chat_document *document = trp_buf_push(documents, sizeof *document);
        document->marked.text = take_string(r);
        document->marked.loss = take_offsets(r, document->marked.text);
        r->garbled |= document->marked.loss.count % 2;
        document->marked.literal_ends = take_offsets(r, document->marked.text);
        document->spells_special = take_number(r);
        document->choice_chars = (int64_t)take_number(r);
    }
    return 0;
}

/* Reads through the records once, so that a garbled reply cannot pass for bad records. */
static int check_reply(trp_chat_renderer *r, size_t count, trp_error *err)
{
    size_t first = r->read;
    trp_buf documents = {0};
    for (size_t i = 0; i < count; i++)
        if (trp_chat_next(r, &documents, err) < 0 && r->garbled)
            break;
    trp_buf_free(&documents);
    r->garbled |= r->read != r->reply.size;
    r->read = first;
    return r->garbled ? refuse_reply(err) : 0;
}

int trp_chat_render(trp_chat_renderer *r, const trp_buf *records, size_t count, trp_error *err)
{
    r->warnings.size = 0;
    if (exchange(r, records, err) < 0)
        return -1;
    for (size_t left = take_number(r); left && !r->garbled; left--)
        *(trp_span *)trp_buf_push(&r->warnings, sizeof(trp_span)) = take_string(r);
    return check_reply(r, count, err);
}

void trp_chat_stop(trp_chat_renderer *r)
{
    trp_child_release(&r->child);
    trp_buf_free(&r->reply);
    trp_buf_free(&r->warnings);
}
