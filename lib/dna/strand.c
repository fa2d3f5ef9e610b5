#include "dna/strand.h"

#include "base/pool.h"

enum { TASK_TOKENS = 1 << 20, BLOCK = 64 };

#define FLIP(from, to) [from] = (from) ^ (to), [(from) + 32] = (from) ^ (to)
#define PAIR(a, b) FLIP(a, b), FLIP(b, a)

/* By byte, the bits in which its complement differs. N, S and W are their own complements. */
static const uint8_t complement_bits[256] = {PAIR('A', 'T'), PAIR('C', 'G'), PAIR('R', 'Y'),
                                             PAIR('K', 'M'), PAIR('B', 'V'), PAIR('D', 'H'),
                                             FLIP('U', 'A')};

static uint8_t complement(uint8_t base)
{
    return base ^ complement_bits[base];
}

/* Nearly every block is ACGT alone, which needs no table: C and G have bit 1, and A and T do not.
 */
static inline void reverse_complement_block(uint8_t *restrict to, const uint8_t *restrict from)
{
    uint8_t all_acgt = 1, other[BLOCK];
    for (int i = 0; i < BLOCK; i++) {
        all_acgt &= trp_is_acgt(from[i]);
        other[i] = from[i] ^ (from[i] & 2 ? 'C' ^ 'G' : 'A' ^ 'T');
    }
    for (int i = 0; !all_acgt && i < BLOCK; i++)
        other[i] = complement(from[i]);
    for (int i = 0; i < BLOCK; i += 8) {
        uint64_t word;
        memcpy(&word, other + BLOCK - 8 - i, 8);
        word = __builtin_bswap64(word);
        memcpy(to + i, &word, 8);
    }
}

/* Each of these exchanges n elements from left upwards with n from right downwards. The middle
 * element of an odd count is exchanged with itself. */

static void swap_bases(uint8_t *left, uint8_t *right, int64_t n)
{
    for (; n > BLOCK; n -= BLOCK, left += BLOCK, right -= BLOCK) {
        uint8_t old_left[BLOCK];
        memcpy(old_left, left, BLOCK);
        reverse_complement_block(left, right + 1 - BLOCK);
        reverse_complement_block(right + 1 - BLOCK, old_left);
    }
    for (int64_t i = 0; i < n; i++) {
        uint8_t a = left[i], b = right[-i];
        left[i] = complement(b);
        right[-i] = complement(a);
    }
}

static int32_t complement_label(int32_t label)
{
    return (uint32_t)label <= UINT8_MAX ? complement((uint8_t)label) : label;
}

static void swap_labels(int32_t *left, int32_t *right, int64_t n)
{
    for (int64_t i = 0; i < n; i++) {
        int32_t a = left[i], b = right[-i];
        left[i] = complement_label(b);
        right[-i] = complement_label(a);
    }
}

static inline void swap_values(char *left, char *right, int64_t n, size_t size)
{
    for (int64_t i = 0; i < n; i++, left += size, right -= size) {
        char a[8], b[8];
        memcpy(a, left, size);
        memcpy(b, right, size);
        memcpy(left, b, size);
        memcpy(right, a, size);
    }
}

static void swap(const trp_tensor *field, int64_t left, int64_t right, int64_t n)
{
    size_t size = trp_dtype_size(field->dtype);
    void *a = (char *)field->data + (size_t)left * size,
         *b = (char *)field->data + (size_t)right * size;
    if (trp_same(field->name, "input_ids"))
        swap_bases(a, b, n);
    else if (trp_same(field->name, "labels"))
        swap_labels(a, b, n);
    else if (size == 1) /* a constant size spares the calls */
        swap_values(a, b, n, 1);
    else if (size == 4)
        swap_values(a, b, n, 4);
    else
        swap_values(a, b, n, size);
}

typedef struct {
    const trp_record *docs;
    int64_t left, right, n;
} swap_job;

static void swap_fields(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const swap_job *job = context;
    int64_t done = (int64_t)task * TASK_TOKENS;
    for (const trp_tensor *t = job->docs->tensors; t < job->docs->tensors + job->docs->count; t++)
        if (!trp_same(t->name, "position_ids"))
            swap(t, job->left + done, job->right - done, TRP_MIN(job->n - done, TASK_TOKENS));
}

void trp_reverse_complement(trp_record *docs, trp_dna_range segment, const trp_dna_range *tags,
                            size_t tag_count)
{
    size_t low = 0, high = tag_count; /* the tags from left to right */
    for (int64_t left = segment.first, right = segment.end; left < right;) {
        if (low < high && tags[low].first == left) {
            left = tags[low++].end;
        } else if (low < high && tags[high - 1].end == right) {
            right = tags[--high].first;
        } else {
            int64_t n = low < high ? TRP_MIN(tags[low].first - left, right - tags[high - 1].end)
                                   : (right - left + 1) / 2;
            trp_pool_run((size_t)(n - 1) / TASK_TOKENS + 1, swap_fields,
                         &(swap_job){docs, left, right - 1, n});
            left += n;
            right -= n;
        }
    }
}
