#include "io/codec.h"

#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "base/memory.h"
#include "base/util.h"

struct trp_codec {
    bool encoding, gzip, ready, at_end, padded;
    z_stream z;
    ZSTD_CCtx *compress;
    ZSTD_DCtx *decompress;
};

enum { GZIP_WINDOW = 15 + 16, GZIP_FIRST_BYTE = 0x1f, ZSTD_LONG_WINDOW = 31 };

static trp_codec *codec_new(bool encoding, bool gzip)
{
    trp_codec *c = trp_alloc(1, sizeof *c);
    c->encoding = encoding;
    c->gzip = gzip;
    if (gzip && encoding)
        c->ready = deflateInit2(&c->z, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, 8,
                                Z_DEFAULT_STRATEGY) == Z_OK;
    else if (gzip)
        c->ready = inflateInit2(&c->z, GZIP_WINDOW) == Z_OK;
    else if (encoding && (c->compress = ZSTD_createCCtx()))
        c->ready = !ZSTD_isError(ZSTD_CCtx_setParameter(c->compress, ZSTD_c_checksumFlag, 1));
    else if (!encoding && (c->decompress = ZSTD_createDCtx()))
        c->ready = !ZSTD_isError(
            ZSTD_DCtx_setParameter(c->decompress, ZSTD_d_windowLogMax, ZSTD_LONG_WINDOW));
    return c;
}

trp_codec *trp_decoder_for(const char *data, size_t size)
{
    uint32_t magic = 0;
    memcpy(&magic, data, TRP_MIN(size, sizeof magic));
    /* The method too, since a raw array may well begin with the id 0x8b1f. */
    if ((magic & 0xffffff) == 0x088b1f)
        return codec_new(false, true);
    bool skippable = (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
    return magic == ZSTD_MAGICNUMBER || skippable ? codec_new(false, false) : NULL;
}

size_t trp_codec_stem(const char *path)
{
    return strlen(path) - (trp_ends_with(path, ".gz") ? 3 : trp_ends_with(path, ".zst") ? 4 : 0);
}

trp_codec *trp_encoder_for(const char *path)
{
    const char *ending = path + trp_codec_stem(path);
    return *ending ? codec_new(true, trp_same(ending, ".gz")) : NULL;
}

/* Between members. gzip itself passes over the zeros that fill a last block; but zeros with more
 * after them are a hole, where members may have been. Returns 1 if that was all the input. */
static int pass_padding(trp_codec *c, trp_codec_io *io, trp_error *err)
{
    for (; io->in < io->in_end && !*io->in; io->in++)
        c->padded = true;
    if (io->in < io->in_end && (c->padded || *io->in != GZIP_FIRST_BYTE))
        return trp_fail(err, "bad gzip data: other bytes follow its end");
    return io->in == io->in_end;
}

static int gzip_step(trp_codec *c, trp_codec_io *io, trp_codec_goal goal, trp_error *err)
{
    static const int flushes[] = {Z_NO_FLUSH, Z_SYNC_FLUSH, Z_FINISH};
    int rc = c->at_end ? pass_padding(c, io, err) : 0;
    if (rc)
        return rc;
    /* zlib counts in 32 bits. */
    c->z.next_in = (const Bytef *)io->in;
    c->z.avail_in = (uInt)TRP_MIN(io->in_end - io->in, 1 << 30);
    c->z.next_out = (Bytef *)io->out;
    c->z.avail_out = (uInt)TRP_MIN(io->out_end - io->out, 1 << 30);
    if (c->at_end)
        inflateReset(&c->z);
    rc = c->encoding ? deflate(&c->z, flushes[goal]) : inflate(&c->z, Z_NO_FLUSH);
    io->in = (const char *)c->z.next_in;
    io->out = (char *)c->z.next_out;
    if (rc != Z_OK && rc != Z_STREAM_END && rc != Z_BUF_ERROR)
        return trp_fail(err, "bad gzip data: %s", c->z.msg ? c->z.msg : zError(rc));
    return goal == TRP_FLUSH ? c->z.avail_out > 0 : rc == Z_STREAM_END;
}

static int zstd_step(trp_codec *c, trp_codec_io *io, trp_codec_goal goal, trp_error *err)
{
    static const ZSTD_EndDirective ends[] = {ZSTD_e_continue, ZSTD_e_flush, ZSTD_e_end};
    ZSTD_inBuffer in = {io->in, (size_t)(io->in_end - io->in), 0};
    ZSTD_outBuffer out = {io->out, (size_t)(io->out_end - io->out), 0};
    size_t left = c->encoding ? ZSTD_compressStream2(c->compress, &out, &in, ends[goal])
                              : ZSTD_decompressStream(c->decompress, &out, &in);
    io->in += in.pos;
    io->out += out.pos;
    if (ZSTD_isError(left))
        return trp_fail(err, "bad zstd data: %s", ZSTD_getErrorName(left));
    return left == 0 && (!c->encoding || goal != TRP_MORE);
}

int trp_codec_step(trp_codec *codec, trp_codec_io *io, trp_codec_goal goal, trp_error *err)
{
    if (!codec->ready)
        return trp_fail(err, "out of memory for compression");
    if (codec->at_end && io->in == io->in_end)
        return 1;
    int rc = (codec->gzip ? gzip_step : zstd_step)(codec, io, goal, err);
    codec->at_end = rc > 0 && !codec->encoding;
    return rc;
}

void trp_codec_free(trp_codec *codec)
{
    if (!codec)
        return;
    if (codec->gzip && codec->ready)
        (codec->encoding ? deflateEnd : inflateEnd)(&codec->z);
    ZSTD_freeCCtx(codec->compress);
    ZSTD_freeDCtx(codec->decompress);
    free(codec);
}
