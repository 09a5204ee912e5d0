
/* ---- Comparing ---- */

enum { AS_CHAR, AS_UCHAR, AS_SHORT, AS_USHORT, AS_INT, AS_UINT, AS_LONG, AS_ULONG, AS_HALF, AS_FLOAT, AS_DOUBLE,
       AS_PADDING };

/* The types of a result, as pairs of a count and a type. They repeat until the result ends. */
#define EACH(...) ((const size_t[]){__VA_ARGS__, 0})
#define ALL(type) EACH(1, type)

/* A float may be off by `share` of its own size. Values below `smallest` may be flushed to zero.
 * One that is off by `lost` of its size has lost digits. */
static const struct { const char *name; size_t size; double share, smallest, lost; } types[] = {
    {"char", 1, 0, 0, 0}, {"uchar", 1, 0, 0, 0}, {"short", 2, 0, 0, 0}, {"ushort", 2, 0, 0, 0},
    {"int", 4, 0, 0, 0},  {"uint", 4, 0, 0, 0},  {"long", 8, 0, 0, 0},  {"ulong", 8, 0, 0, 0},
/* FLOAT TYPES */
    {"padding", 1, 0, 0, 0},
};

/* NOISE CONSTANTS */

/* One value of a result. */
struct cursor {
    const size_t *pattern, *pair;
    size_t done_in_pair, at, size;
    int type;
};

/* Moves to the next value, or to the first. Returns 0 at the end. */
static inline int advance(struct cursor *value)
{
    if (!value->pair) {
        value->pair = value->pattern;
    } else {
        value->at += types[value->type].size;
        if (++value->done_in_pair == value->pair[0]) {
            value->pair = value->pair[2] ? value->pair + 2 : value->pattern;
            value->done_in_pair = 0;
        }
    }
    value->type = (int)value->pair[1];
    if (value->at + types[value->type].size > value->size)
        value->type = AS_UCHAR;
    return value->at < value->size;
}

/* Whether all values have one size, so that an index tells where one is. */
static inline int is_array(const size_t *pattern)
{
    for (const size_t *pair = pattern; pair[0]; pair += 2)
        if (types[pair[1]].size != types[pattern[1]].size)
            return 0;
    return 1;
}

static inline uint64_t bits_at(int type, const char *bytes, size_t at)
{
    uint64_t bits = 0;
    memcpy(&bits, bytes + at, types[type].size);
    return bits;
}

static inline double float_at(int type, const char *bytes, size_t at)
{
    float single;
    double value;
    if (type == AS_HALF) {
        uint64_t bits = bits_at(type, bytes, at), exponent = bits >> 10 & 31, fraction = bits & 1023;
        value = exponent ? (double)((1024 + fraction) << (exponent - 1)) / (1 << 24) : (double)fraction / (1 << 24);
        value = exponent < 31 ? value : fraction ? NAN : INFINITY;
        return bits >> 15 ? -value : value;
    }
    memcpy(type == AS_FLOAT ? (void *)&single : (void *)&value, bytes + at, types[type].size);
    return type == AS_FLOAT ? single : value;
}

static inline double magnitude(double x) { return x < 0 ? -x : x; }
static inline double larger(double x, double y) { return x > y ? x : y; }

/* Whether two floats agree, judged by nothing but themselves. */
static inline int floats_agree(int type, double x, double y)
{
    double size = larger(magnitude(x), magnitude(y));
    if (!isfinite(x) || !isfinite(y))
        return x == y || (isnan(x) && isnan(y));
    if (size < types[type].smallest && (x == 0 || y == 0))
        return 1;
    return magnitude(x - y) <= types[type].share * larger(size, types[type].smallest);
}

/* How many floats have an error with some exponent, or with a greater one. */
struct errors { size_t disagreeing, greater, less; };

/* A sum that cancels is small, but carries the rounding of its large terms. Where that happens, there are
 * witnesses: floats that still agree, but have lost digits. Returns the error that they account for, or 0. */
static inline double noise_floor(int type, struct cursor value, const char *got, const char *expected)
{
    static struct errors from[2049];
    size_t slight = 0;
    memset(from, 0, sizeof from);
    while (advance(&value)) {
        double x, y, size, error;
        uint64_t bits;
        if (value.type != type)
            continue;
        x = float_at(type, expected, value.at);
        y = float_at(type, got, value.at);
        size = larger(magnitude(x), magnitude(y));
        error = magnitude(x - y);
        if (!isfinite(error) || error == 0 || size < types[type].smallest)
            continue;
        memcpy(&bits, &error, sizeof bits);
        if (error < types[type].lost * size)
            slight++;
        else if (!floats_agree(type, x, y))
            from[bits >> 52].disagreeing++;
        else if (y > x)
            from[bits >> 52].greater++;
        else
            from[bits >> 52].less++;
    }
    for (int exponent = 2047; exponent >= 0; exponent--) {
        from[exponent].disagreeing += from[exponent + 1].disagreeing;
        from[exponent].greater += from[exponent + 1].greater;
        from[exponent].less += from[exponent + 1].less;
    }
    /* Where most floats have lost digits, the whole computation is less precise. */
    if (slight < 2 * from[0].disagreeing || slight < from[0].greater + from[0].less)
        return 0;
    for (int exponent = 2046; exponent >= REACH_IN_BITS; exponent--) {
        struct errors nearby = from[exponent - REACH_IN_BITS];
        size_t witnesses = nearby.greater + nearby.less;
        uint64_t bits = (uint64_t)(exponent + 1) << 52;
        double limit;
        if (from[exponent].disagreeing == from[exponent + 1].disagreeing)
            continue;
        if (witnesses < FEWEST_WITNESSES || 2 * witnesses < from[exponent].disagreeing)
            continue;
        /* An error that always has one sign is an offset, not rounding. */
        if (MOST_OF_ONE_SIGN * nearby.greater < witnesses || MOST_OF_ONE_SIGN * nearby.less < witnesses)
            continue;
        memcpy(&limit, &bits, sizeof limit);
        return limit;
    }
    return 0;
}

static inline void print_value(int type, const char *bytes, size_t at)
{
    int unused = 64 - 8 * (int)types[type].size;
    if (type >= AS_HALF)
        printf(type == AS_DOUBLE ? "%.17g" : "%.9g", float_at(type, bytes, at));
    else if (type % 2)
        printf("%llu", (unsigned long long)bits_at(type, bytes, at));
    else
        printf("%lld", (long long)((int64_t)(bits_at(type, bytes, at) << unused) >> unused));
}

/* `skipped` has pairs of offset and length: bytes that nothing wrote, and addresses. */
static inline void compare(int line, const char *name, const size_t *pattern, const void *actual, const void *wanted,
                           size_t size, size_t skipped_count, const cl_ulong *skipped)
{
    const struct cursor start = {pattern, NULL, 0, 0, size, 0};
    const char *expected = wanted;
    double floors[AS_PADDING] = {0};
    int has_floor[AS_PADDING] = {0};
    size_t values = 0, differing = 0;
    char *got;
    if (!memcmp(actual, wanted, size))
        return;
    got = copy_of(actual, size);
    for (size_t i = 0; i < skipped_count; i++)
        memcpy(got + skipped[2 * i], expected + skipped[2 * i], (size_t)skipped[2 * i + 1]);
    for (struct cursor value = start; advance(&value);) {
        int type = value.type;
        if (type == AS_PADDING)
            continue;
        values++;
        if (bits_at(type, got, value.at) == bits_at(type, expected, value.at))
            continue;
        if (type >= AS_HALF) {
            double x = float_at(type, got, value.at), y = float_at(type, expected, value.at);
            if (floats_agree(type, x, y))
                continue;
            if (!has_floor[type])
                floors[type] = noise_floor(type, start, got, expected);
            has_floor[type] = 1;
            if (magnitude(x - y) < floors[type])
                continue;
        }
        if (differing++ >= 8)
            continue;
        if (is_array(pattern))
            printf("%s, %s %llu: got ", name, types[type].name, (unsigned long long)(value.at / types[type].size));
        else
            printf("%s, %s at byte %llu: got ", name, types[type].name, (unsigned long long)value.at);
        print_value(type, got, value.at);
        printf(", expected ");
        print_value(type, expected, value.at);
        printf("\n");
    }
    free(got);
    if (differing)
        stop(DIFFERS, "main.c:%d: %s differs in %llu of %llu values", line, name, (unsigned long long)differing,
             (unsigned long long)values);
}

#define COMPARE(...) compare(__LINE__, __VA_ARGS__, 0, NULL)
#define COMPARE_EXCEPT(...) compare(__LINE__, __VA_ARGS__)
