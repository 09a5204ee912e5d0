/* What all checks share. cltrace puts the constants of layout.rs before the files of this folder, and the program after.
 *
 * A poison is a word that goes with each value. Its low 16 bits are the lanes that are undefined. The next 15 name the
 * site that they come from. The top bit says that they are a mere copy of unwritten global memory. */

#if __OPENCL_C_VERSION__ >= 200 && defined(__opencl_c_work_group_collective_functions) || __OPENCL_C_VERSION__ == 200
#define CLT_GROUP_SIZE get_enqueued_local_size
#else
#define CLT_GROUP_SIZE get_local_size
#endif

#define CLT_RARE static __attribute__((noinline))
#define CLT_SMALL static __attribute__((always_inline))
/* Compilers take long over inlined checks, so those are only for small programs on a GPU, where they gain most. */
#if CLT_INLINES
#define CLT_CHECK CLT_SMALL
#else
#define CLT_CHECK CLT_RARE
#endif

#define CLT_LANES 0xffffu
#define CLT_COPY (CLT_IS_STRICT ? 0 : 0x80000000u)
/* What a check returns for an access that must not be made. It has no undefined lane. */
#define CLT_REFUSED 0x80000000u
#define CLT_POISON(site) (((site) < CLT_NO_ORIGIN ? (site) : CLT_NO_ORIGIN) << 16)

/* A variable, a buffer or an allocation. */
typedef struct {
    ulong start, size;
    /* The array in it that the pointer was made from; the size is 0 where there is none. */
    uint member_offset, member_size;
    /* Global memory: a byte for each byte, which is 1 until that is written. */
    __global uchar *unwritten;
    /* Private memory: the top half of a poison for each granule. */
    __private ushort *marks;
    /* Shared memory: the last access to each granule, from address `cell_start` on. */
    __global ulong *cells;
    ulong cell_start;
    uint cell_count;
    /* A granule has 1 << shift bytes. */
    uint shift;
    uint flags;
    /* The site that declares it. */
    uint site;
} clt_object;

typedef struct {
    __global uint *log;
    __global const ulong *table;
    __global ulong *cells;
    /* The cell in which the work-items of the group say which barrier they go to. */
    __global ulong *meeting;
    /* The kernel's arguments and local variables, for pointers whose object is not known. */
    __private const clt_object *objects;
    /* What goes with the value that a function returns. */
    __private const clt_object *returned_object;
    uint returned_poison;
    uint object_count;
    /* Work-items are numbered group by group. */
    ulong item, group;
    uint group_start, group_size, group_width, group_height;
    uint launch, tag;
    /* Always 0, which no compiler can know. A store is read back through it within a group, since `volatile` would pass a GPU's cache. */
    uint zero;
    /* How many barriers it has passed: with each fence, and in all. */
    uint local_epoch, global_epoch, barriers;
    ulong local_cells_used;
    /* The destination of its latest asynchronous copy, and the site of that; 0 once it has waited. */
    __private const clt_object *copy_object;
    ulong copy_start, copy_size;
    uint copy_site;
    /* 0 until it has a fault that changes a value; from then on it counts the rounds of its loops. */
    uint rounds_astray;
} clt_item;

#define CLT_ITEM __private clt_item *c
#define CLT_OBJECT __private const clt_object *

/* Keeps the first report of each kind at each site. */
CLT_RARE void clt_record(__global uint *log, uint key, uint launch, ulong item, uint width, uint height, uint size,
                         uint object, ulong a, ulong b)
{
    /* Reports that may turn out harmless have slots of their own, so that they push out no fault. */
    uint first = key >> 24 < CLT_FIRST_FAULT ? 0 : CLT_SLOTS;
    uint slot = key * 2654435761u >> 16;
    for (uint tried = 0; tried < CLT_TRIES; tried++) {
        volatile __global uint *record = log + CLT_RECORD_WORDS * (1 + first + (slot + tried) % CLT_SLOTS);
        uint known = *record;
        if (known == 0)
            known = atomic_cmpxchg(record, 0, key);
        if (known == key)
            return;
        if (known == 0) {
            record[1] = launch, record[2] = object, record[3] = width, record[4] = height, record[5] = size;
            record[6] = (uint)item, record[7] = (uint)(item >> 32);
            record[8] = (uint)a, record[9] = (uint)(a >> 32), record[10] = (uint)b, record[11] = (uint)(b >> 32);
            return;
        }
    }
    if (first)
        log[CLT_LOG_IS_FULL] = 1;
}

CLT_SMALL void clt_report(CLT_ITEM, uint kind, uint site, uint object, ulong a, ulong b)
{
    uint key = kind << 24 | site & CLT_SITE_MASK;
    if (kind == CLT_OUT_OF_BOUNDS || kind == CLT_STRAY || kind == CLT_MISALIGNED || kind == CLT_USED)
        c->rounds_astray |= 1;
    clt_record(c->log, key, c->launch, c->item, c->group_width, c->group_height, c->group_size, object, a, b);
}
