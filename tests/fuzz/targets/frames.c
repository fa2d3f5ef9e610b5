/* Tensor streams and safetensors files, and folders of the latter. */
#include <stdio.h>
#include <zlib.h>

#include "../fuzz.h"

enum { OPENING_AT = 8, CRC_AT = 50, CRC_END = 58 };

/* A frame is taken to end where the next begins. */
void fuzz_repair_frames(char *data, size_t size)
{
    static const char opening[] = "{\"__metadata__\":{\"trainpipe\":";
    for (char *end = data + size, *next; end - data >= CRC_END; data = next) {
        next = memmem(data + CRC_END, (size_t)(end - data - CRC_END), opening, strlen(opening));
        next = next ? next - OPENING_AT : end;
        if (next - data < CRC_END || memcmp(data + OPENING_AT, opening, strlen(opening)) != 0)
            continue;
        char *close = memmem(data + OPENING_AT, (size_t)(next - data - OPENING_AT), "}} ", 3);
        if (close) {
            for (close += 2; close < next && *close == ' ';)
                close++;
            memcpy(data, &(uint64_t){(uint64_t)(close - data - OPENING_AT)}, 8);
        }
        char digits[17];
        memset(data + CRC_AT, '0', CRC_END - CRC_AT);
        snprintf(digits, sizeof digits, "%08lx", crc32_z(0, (Bytef *)data, (size_t)(next - data)));
        memcpy(data + CRC_AT, digits, CRC_END - CRC_AT);
    }
}

int fuzz_frames(char *data, size_t size, trp_error *err)
{
    fuzz_repair_frames(data, size);
    const char *path = fuzz_unpack(data, size, "model.safetensors");
    int rc = fuzz_weights(fuzz_folder, err);
    return trp_ends_with(path, ".json") ? rc : fuzz_records(path, (trp_read_options){0}, err);
}
