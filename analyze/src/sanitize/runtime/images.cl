/* Samplers and pixels. */

/* A pixel counts as one granule. A write brings its value, and a read none. */
CLT_CHECK void clt_touch_pixel(CLT_ITEM, CLT_OBJECT image, ulong index, uint site, __private const uchar *value, uint size)
{
    if (!image || !image->cells)
        return;
    uint hash = 0;
    for (uint done = 0; done + 4 <= size; done += 4)
        hash = hash * 5 + clt_hash(value + done, 4);
    clt_news news = {0, 0, 0};
    ulong mine = clt_stamp(c, c->global_epoch, value ? CLT_WRITE : CLT_READ, site) | CLT_PUT(hash, HASH);
    clt_in_cells(c, &news, image, index << image->shift, mine, !value, 0, site);
    if (news.kind)
        clt_report(c, news.kind, site, image->site, news.a, news.b);
}

#define CLT_UNKNOWN_SAMPLER 0xffffffffu
#define CLT_ADDRESS_MODES (CLK_ADDRESS_NONE | CLK_ADDRESS_CLAMP | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_ADDRESS_REPEAT | CLK_ADDRESS_MIRRORED_REPEAT)

/* The flags of a sampler that the host has made. */
CLT_SMALL uint clt_host_sampler(ulong word)
{
    uint mode = (uint)word & 7;
    uint addressing = mode == 0 ? CLK_ADDRESS_NONE : mode == 1 ? CLK_ADDRESS_CLAMP_TO_EDGE : mode == 2 ? CLK_ADDRESS_CLAMP
                    : mode == 3 ? CLK_ADDRESS_REPEAT : CLK_ADDRESS_MIRRORED_REPEAT;
    uint flags = addressing | (word & 8 ? CLK_NORMALIZED_COORDS_TRUE : CLK_NORMALIZED_COORDS_FALSE);
    return word == CLT_NONE ? CLT_UNKNOWN_SAMPLER : flags | (word & 16 ? CLK_FILTER_LINEAR : CLK_FILTER_NEAREST);
}

CLT_SMALL int clt_is_normalised(uint sampler) { return (sampler & CLK_NORMALIZED_COORDS_TRUE) != 0; }

CLT_SMALL int clt_leaves_range_to_kernel(uint sampler)
{
    return sampler != CLT_UNKNOWN_SAMPLER && (sampler & CLT_ADDRESS_MODES) == CLK_ADDRESS_NONE;
}

CLT_SMALL int clt_is_outside(float coordinate, float side, uint sampler)
{
    return !(coordinate >= 0 && (clt_is_normalised(sampler) ? coordinate <= 1 : coordinate < side));
}

/* Which of layout.rs's reasons makes this sampler unfit for a read; 0 for none. */
CLT_SMALL uint clt_sampler_fault(uint sampler, int has_integer_coordinates, int gives_integers)
{
    uint mode = sampler & CLT_ADDRESS_MODES;
    int is_linear = (sampler & CLK_FILTER_LINEAR) == CLK_FILTER_LINEAR;
    if (sampler == CLT_UNKNOWN_SAMPLER)
        return 0;
    if ((mode == CLK_ADDRESS_REPEAT || mode == CLK_ADDRESS_MIRRORED_REPEAT) && !clt_is_normalised(sampler))
        return CLT_REPEATS_UNNORMALISED;
    if (has_integer_coordinates && (is_linear || clt_is_normalised(sampler)))
        return CLT_NEEDS_FLOAT_COORDINATES;
    return gives_integers && is_linear ? CLT_FILTERS_INTEGERS : 0;
}

#ifdef __IMAGE_SUPPORT__
/* The suffix of the functions that fit a channel type: 'i', 'u' or 'f'. */
CLT_SMALL int clt_pixel_kind(int type)
{
    if (type == CLK_SIGNED_INT8 || type == CLK_SIGNED_INT16 || type == CLK_SIGNED_INT32)
        return 'i';
    return type == CLK_UNSIGNED_INT8 || type == CLK_UNSIGNED_INT16 || type == CLK_UNSIGNED_INT32 ? 'u' : 'f';
}
#endif
