/* Undefined values: how poisons combine, and the operations that make one. */

/* The lanes of both, and the site of the first that has any. */
CLT_SMALL uint clt_join(uint a, uint b) { return a & CLT_LANES ? a | b & CLT_LANES : b; }

/* All lanes if any is undefined, as for a scalar. */
CLT_SMALL uint clt_any(uint poison) { return poison & CLT_LANES ? poison | CLT_LANES : 0; }

/* Lane `from` of a poison, as these lanes of another. */
CLT_SMALL uint clt_move(uint poison, uint from, uint lanes) { return poison >> from & 1 ? poison & ~CLT_LANES | lanes : 0; }

/* These lanes of a poison, moved up by some places. */
CLT_SMALL uint clt_shift(uint poison, uint lanes, uint places) { return poison & ~CLT_LANES | (poison & lanes) << places; }

CLT_SMALL uint clt_all(uint poison, uint lanes) { return (poison & lanes) == lanes ? poison | CLT_LANES : 0; }

CLT_CHECK void clt_use(CLT_ITEM, uint poison, uint site)
{
    if (poison & CLT_LANES)
        clt_report(c, CLT_USED, site, 0, (poison & ~CLT_COPY) >> 16, 0);
}

/* The poison of an operation whose result is not defined in these lanes. */
CLT_CHECK uint clt_open(CLT_ITEM, uint lanes, uint site, ulong a, ulong b)
{
    if (!lanes)
        return 0;
    clt_report(c, CLT_OPERANDS, site, 0, a, b);
    return CLT_POISON(site) | lanes;
}

CLT_CHECK int clt_require(CLT_ITEM, int holds, uint site, ulong a, ulong b)
{
    if (!holds)
        clt_report(c, CLT_UNDEFINED, site, 0, a, b);
    return holds;
}

/* Operands that are undefined may overflow by chance, which is not their fault. */
#define CLT_SIGNED(name, operator) \
    CLT_CHECK int clt_##name##_int(CLT_ITEM, int a, int b, uint site, uint poison) \
    { \
        long whole = (long)a operator (long)b; \
        if (whole != (int)whole && !(poison & CLT_LANES)) \
            clt_report(c, CLT_UNDEFINED, site, 0, a, b); \
        return (int)whole; \
    } \
    CLT_CHECK long clt_##name##_long(CLT_ITEM, long a, long b, uint site, uint poison) \
    { \
        long wrapped = (long)((ulong)a operator (ulong)b); \
        if (CLT_OVERFLOWS_##name && !(poison & CLT_LANES)) \
            clt_report(c, CLT_UNDEFINED, site, 0, a, b); \
        return wrapped; \
    }
#define CLT_OVERFLOWS_sum (((a ^ wrapped) & (b ^ wrapped)) < 0)
#define CLT_OVERFLOWS_difference (((a ^ b) & (a ^ wrapped)) < 0)
#define CLT_OVERFLOWS_product (mul_hi(a, b) != wrapped >> 63)
CLT_SIGNED(sum, +)
CLT_SIGNED(difference, -)
CLT_SIGNED(product, *)
