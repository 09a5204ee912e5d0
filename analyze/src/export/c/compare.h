
/* ---- Comparing ---- */

/* AS_UNKNOWN is for structs and the like. IN_THREES: each fourth value is the padding of a vector of three. */
enum { AS_CHAR, AS_UCHAR, AS_SHORT, AS_USHORT, AS_INT, AS_UINT, AS_LONG, AS_ULONG, AS_HALF, AS_FLOAT, AS_DOUBLE,
       AS_UNKNOWN, IN_THREES = 16 };

/* A float may be off by `share` of its own size, or of the typical size of its neighbours. Values below
 * `smallest` may be flushed to zero. */
static const struct { const char *name; size_t size; double share, smallest; } types[] = {
    {"char", 1, 0, 0}, {"uchar", 1, 0, 0}, {"short", 2, 0, 0}, {"ushort", 2, 0, 0},
    {"int", 4, 0, 0},  {"uint", 4, 0, 0},  {"long", 8, 0, 0},  {"ulong", 8, 0, 0},
/* FLOAT TYPES */
};

/* The bytes whose values count as neighbours. */
#define BLOCK 65536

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

static inline int by_value(const void *x, const void *y)
{
    return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

/* The size of the numbers that a result near zero may have cancelled out of: the median magnitude of all
 * values, or of the differing ones if that is larger. */
static inline double typical(int type, const char *got, const char *expected, size_t size)
{
    static double list[BLOCK / 2];
    double result = 0;
    for (int only_differing = 0; only_differing < 2; only_differing++) {
        size_t count = 0;
        for (size_t at = 0; at < size; at += types[type].size) {
            double x = magnitude(float_at(type, got, at)), y = magnitude(float_at(type, expected, at));
            if (isnormal(x) && isnormal(y) && (!only_differing || memcmp(got + at, expected + at, types[type].size)))
                list[count++] = x < y ? x : y;
        }
        qsort(list, count, sizeof *list, by_value);
        result = larger(result, count ? list[(count - 1) / 2] : 0);
    }
    return result;
}

/* Data of no known type is taken for floats where nine in ten of the differing words look like them. */
static inline int guess(const char *got, const char *expected, size_t size)
{
    for (int type = AS_FLOAT; type <= AS_DOUBLE && size % types[type].size == 0; type++) {
        size_t differing = 0, likely = 0;
        for (size_t at = 0; at < size; at += types[type].size) {
            double x = magnitude(float_at(type, got, at)), y = magnitude(float_at(type, expected, at));
            int is_dense = type == AS_FLOAT || (bits_at(AS_UINT, got, at) | bits_at(AS_UINT, expected, at)) >> 20;
            if (bits_at(type, got, at) == bits_at(type, expected, at))
                continue;
            differing++;
            likely += is_dense && (x == 0 || (x >= 1e-15 && x < 1e15)) && (y == 0 || (y >= 1e-15 && y < 1e15));
        }
        if (likely * 10 >= differing * 9)
            return type;
    }
    return size % 4 ? AS_UCHAR : AS_UINT;
}

static inline int floats_differ(int type, int is_guess, double x, double y, double usual)
{
    double size = larger(magnitude(x), magnitude(y));
    if (!isfinite(x) || !isfinite(y))
        return is_guess || !(isnan(x) && isnan(y));
    if (size < types[type].smallest)
        return is_guess && x != y;
    return magnitude(x - y) > types[type].share * larger(size, usual);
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
static inline void compare(int line, const char *name, int kind, const void *actual, const void *wanted, size_t size,
                           size_t skipped_count, const cl_ulong *skipped)
{
    int type = kind & ~IN_THREES, is_guess = type == AS_UNKNOWN;
    size_t differing = 0;
    char *all;
    if (!memcmp(actual, wanted, size))
        return;
    all = copy_of(actual, size);
    for (size_t i = 0; i < skipped_count; i++)
        memcpy(all + skipped[2 * i], (const char *)wanted + skipped[2 * i], (size_t)skipped[2 * i + 1]);
    for (size_t block = 0; block < size; block += BLOCK) {
        const char *got = all + block, *expected = (const char *)wanted + block;
        size_t length = size - block < BLOCK ? size - block : BLOCK;
        double usual;
        if (!memcmp(got, expected, length))
            continue;
        if (type == AS_UNKNOWN)
            type = size % 4 ? AS_UCHAR : guess(got, expected, length);
        length -= length % types[type].size;
        usual = type >= AS_HALF ? typical(type, got, expected, length) : 0;
        for (size_t at = 0; at < length; at += types[type].size) {
            size_t index = (block + at) / types[type].size;
            if (bits_at(type, got, at) == bits_at(type, expected, at) || (kind & IN_THREES && index % 4 == 3))
                continue;
            if (type >= AS_HALF &&
                !floats_differ(type, is_guess, float_at(type, got, at), float_at(type, expected, at), usual))
                continue;
            if (differing++ < 8) {
                printf("%s, %s %llu: got ", name, types[type].name, (unsigned long long)index);
                print_value(type, got, at);
                printf(", expected ");
                print_value(type, expected, at);
                printf("\n");
            }
        }
    }
    free(all);
    if (differing)
        stop(DIFFERS, "main.c:%d: %s differs in %llu of %llu values", line, name, (unsigned long long)differing,
             (unsigned long long)(size / types[type].size));
}

#define COMPARE(...) compare(__LINE__, __VA_ARGS__, 0, NULL)
#define COMPARE_EXCEPT(...) compare(__LINE__, __VA_ARGS__)
