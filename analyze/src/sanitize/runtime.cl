/* The checks that a kernel is given. cltrace puts the constants of layout.rs before this file, and the program after it.
 *
 * A poison is a word that goes with each value. Its low 16 bits are the lanes that are undefined. The next 15 name the
 * site that they come from. The top bit says that they are a mere copy of unwritten global memory. */

#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_generic_address_space)
/* A pointer may have another value once it is generic, so all addresses are taken as generic ones. PoCL has these macros
 * without such pointers, so the compiler is asked. */
#define CLT_HAS_GENERIC (!__builtin_types_compatible_p(void *, __private void *))
#define CLT_WIDEST(pointer) __typeof__(__builtin_choose_expr(CLT_HAS_GENERIC, (const volatile void *)0, pointer))
#define CLT_ADDRESS(pointer) ((ulong)(size_t)(CLT_WIDEST(pointer))(pointer))
#else
#define CLT_HAS_GENERIC 0
#define CLT_ADDRESS(pointer) ((ulong)(size_t)(pointer))
#endif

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
#define CLT_COPY 0x80000000u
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
    clt_record(c->log, key, c->launch, c->item, c->group_width, c->group_height, c->group_size, object, a, b);
}

/* ---- Undefined values ---- */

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

/* ---- Races ----
 * A cell holds one access, and flags for the others that it stands for. No lock guards a cell.
 * Each value in one is an access that did happen, so a lost update can hide a race, but not make one up. */

#define CLT_FIELD(cell, name) ((uint)((cell) >> CLT_##name##_SHIFT) & CLT_##name##_MASK)
#define CLT_PUT(value, name) ((ulong)((value) & CLT_##name##_MASK) << CLT_##name##_SHIFT)
/* Several work-items have made this access. */
#define CLT_MANY (1UL << 61)
/* Global memory: they were of several groups; the group wrote here before its last barrier. */
#define CLT_MANY_GROUPS (1UL << 62)
#define CLT_GROUP_WROTE (1UL << 63)
/* Local memory has these two bits for what the granule holds. */
#define CLT_HOLDS_SHIFT 62
#define CLT_HOLDS_MASK 3u

CLT_SMALL ulong clt_stamp(CLT_ITEM, uint epoch, uint kind, uint site)
{
    ulong who = CLT_PUT((uint)c->item, WHO) | CLT_PUT(c->tag, TAG);
    return who | CLT_PUT(epoch, EPOCH) | CLT_PUT(kind, KIND) | CLT_PUT(site >> CLT_SITE_BITS, PLACE);
}

/* What a cell is to hold after the access `mine`. Sets `*rival` if that races with what it held. */
CLT_SMALL ulong clt_meet(CLT_ITEM, ulong old, ulong mine, int is_local, __private ulong *rival)
{
    uint kind = CLT_FIELD(mine, KIND), old_kind = CLT_FIELD(old, KIND), epoch = CLT_FIELD(mine, EPOCH);
    ulong flags = is_local ? 0 : old;
    int is_other_group = !is_local && (CLT_FIELD(old, WHO) - c->group_start & CLT_WHO_MASK) >= c->group_size;
    int is_same_epoch = CLT_FIELD(old, EPOCH) == epoch && epoch != CLT_EPOCH_MASK;
    int is_other_item = CLT_FIELD(old, WHO) != CLT_FIELD(mine, WHO) || (old & CLT_MANY) != 0;
    int is_same_value = CLT_FIELD(old, HASH) == CLT_FIELD(mine, HASH);
    int has_written = old_kind == CLT_WRITE || (is_other_group && (flags & CLT_GROUP_WROTE) != 0);

    if (is_other_group || (flags & CLT_MANY_GROUPS) != 0 || (is_same_epoch && is_other_item)) {
        /* Stores of one value are no fault, and a reader may be one of several that have stored it. */
        int is_harmless = kind == CLT_WRITE ? has_written && is_same_value
                        : !has_written || (kind != CLT_ATOMIC && old_kind == CLT_WRITE && (old & CLT_MANY) != 0);
        int reads_a_count = kind == CLT_READ && old_kind == CLT_ATOMIC || kind == CLT_ATOMIC && old_kind == CLT_READ;
        if (!is_harmless || reads_a_count) {
            *rival = old;
            return mine;
        }
        return (kind == CLT_WRITE && old_kind != CLT_WRITE ? mine : old) | CLT_MANY | (is_other_group ? CLT_MANY_GROUPS : 0);
    }
    if (is_same_epoch && (kind == old_kind && kind != CLT_WRITE || old_kind == CLT_WRITE && kind != CLT_WRITE))
        return old;
    if (!is_local && kind != CLT_WRITE && (old_kind == CLT_WRITE || (old & CLT_GROUP_WROTE) != 0))
        return mine | CLT_GROUP_WROTE | CLT_PUT(CLT_FIELD(old, HASH), HASH);
    return mine;
}

/* Stores a cell. Returns what another work-item has stored there at the same time, or else its old or its new value.
 * Work-items in lock-step have all read the old cell, and only one of their stores stays. */
CLT_SMALL ulong clt_put(CLT_ITEM, __global ulong *cell, ulong value, int is_local)
{
#if !CLT_ON_PROCESSOR && defined(cl_khr_int64_base_atomics)
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
    if (!is_local)
        return atom_xchg(cell, value);
#endif
    *cell = value;
    return is_local ? cell[c->zero] : *(volatile __global ulong *)cell;
}

/* Records an access to one granule. Returns what local memory held there. It `holds` something else from then on, or
 * CLT_AS_BEFORE. */
#define CLT_AS_BEFORE 4
CLT_SMALL uint clt_touch(CLT_ITEM, __global ulong *cell, ulong mine, int is_local, uint holds, __private ulong *rival)
{
    ulong old = *cell;
    int is_current = CLT_FIELD(old, TAG) == c->tag;
    uint held = is_current ? CLT_FIELD(old, HOLDS) : CLT_NEVER_WRITTEN;
    ulong next = is_current ? clt_meet(c, old, mine, is_local, rival) : mine;
    ulong contents = CLT_PUT(holds == CLT_AS_BEFORE ? held : holds, HOLDS);
    if (is_local)
        next = next & ~CLT_PUT(CLT_HOLDS_MASK, HOLDS) | contents;
    if (next != old) {
        ulong other = clt_put(c, cell, next, is_local);
        if (other != next && other != old && CLT_FIELD(other, TAG) == c->tag) {
            next = clt_meet(c, other, mine, is_local, rival);
            *cell = is_local ? next & ~CLT_PUT(CLT_HOLDS_MASK, HOLDS) | contents : next;
        }
    }
    return held;
}

CLT_SMALL uint clt_hash(__private const uchar *bytes, uint count)
{
    uint word = bytes[0];
    if (count > 1)
        word |= (uint)bytes[1] << 8;
    if (count > 3)
        word |= (uint)bytes[2] << 16 | (uint)bytes[3] << 24;
    return word * 2654435761u >> 26;
}

/* ---- Objects ---- */

CLT_SMALL void clt_variable(__private clt_object *o, ulong start, ulong size, uint shift, uint flags, uint site)
{
    o->start = o->cell_start = start, o->size = size, o->shift = shift, o->flags = flags, o->site = site;
    o->unwritten = 0, o->marks = 0, o->cells = 0, o->cell_count = 0, o->member_offset = o->member_size = 0;
}

/* Makes `copy` the same object, for pointers that must stay within one array of it. */
CLT_CHECK CLT_OBJECT clt_member(__private clt_object *copy, CLT_OBJECT whole, ulong start, uint size)
{
    if (!whole || start - whole->start > UINT_MAX)
        return whole;
    *copy = *whole;
    copy->member_offset = (uint)(start - whole->start), copy->member_size = size;
    return copy;
}

/* `row` is the argument's row of the table. */
CLT_SMALL void clt_argument(CLT_ITEM, __private clt_object *o, ulong pointer, __global const ulong *row, uint shift,
                            __global uchar *unwritten, uint site)
{
    clt_variable(o, pointer - row[CLT_BYTES_BEFORE], row[CLT_SIZE], shift, (uint)row[CLT_FLAGS] | CLT_IN_GLOBAL, site);
    o->unwritten = row[CLT_UNWRITTEN_AT] == CLT_NONE ? 0 : unwritten + row[CLT_UNWRITTEN_AT];
    o->cells = row[CLT_CELL_COUNT] ? c->cells + row[CLT_FIRST_CELL] : 0;
    o->cell_count = (uint)row[CLT_CELL_COUNT];
    o->cell_start = o->start + row[CLT_BYTES_TO_CELLS];
}

/* ---- Accesses ---- */

/* What an access is, in one word: the size of a lane, the lanes, its kind, flags, and the alignment. */
#define CLT_FORM(size, lanes, alignment, flags) ((ulong)(size) << 32 | (uint)(lanes) << 16 | (flags) | CLT_LOG2(alignment))
#define CLT_LANE_SIZE(form) ((uint)((form) >> 32))
#define CLT_LANES_OF(form) ((uint)(form) >> 16)
#define CLT_FORM_KIND_SHIFT 14
#define CLT_KIND_OF(form) ((uint)(form) >> CLT_FORM_KIND_SHIFT & CLT_KIND_MASK)
#define CLT_KIND_IN_CELL(form) ((uint)(form) & CLT_IS_LENIENT ? CLT_LENIENT : CLT_KIND_OF(form))
#define CLT_LOG2(n) ((n) > 64 ? 7 : (n) > 32 ? 6 : (n) > 16 ? 5 : (n) > 8 ? 4 : (n) > 4 ? 3 : (n) > 2 ? 2 : (n) > 1 ? 1 : 0)

/* What an access has to report. Some compilers inline all, so each access has only one call of clt_report. */
typedef struct {
    uint kind;
    ulong a, b;
} clt_news;

#define CLT_NEWS __private clt_news *news
#define CLT_TELL(its_kind, first, second) (news->kind = (its_kind), news->a = (first), news->b = (second))

/* Each of the three shadows takes one granule of an access, and returns the poison of what it held. */
CLT_SMALL uint clt_in_marks(CLT_OBJECT o, ulong offset, uint kind, uint poison)
{
    __private ushort *mark = o->marks + (offset >> o->shift);
    if (kind == CLT_READ)
        return (uint)*mark << 16;
    *mark = (ushort)(poison >> 16);
    return 0;
}

CLT_SMALL uint clt_in_cells(CLT_ITEM, CLT_NEWS, CLT_OBJECT o, ulong offset, ulong mine, int is_read, uint poison, uint site)
{
    int is_local = (o->flags & CLT_IN_LOCAL) != 0;
    ulong index = o->start + offset - o->cell_start >> o->shift;
    if (index >= o->cell_count)
        return 0;
    uint holds = is_read ? CLT_AS_BEFORE : !poison ? CLT_DEFINED : poison & CLT_COPY ? CLT_COPIED : CLT_COMPUTED;
    ulong rival = 0;
    uint held = clt_touch(c, o->cells + index, mine, is_local, holds, &rival);
    if (rival)
        CLT_TELL(CLT_RACE, offset, rival);
    if (!is_local || held == CLT_DEFINED || CLT_FIELD(mine, KIND) == CLT_WRITE)
        return 0;
    if (!news->kind)
        CLT_TELL(CLT_UNWRITTEN, offset, held);
    return CLT_POISON(site & CLT_SITE_MASK) | (held == CLT_COPIED ? CLT_COPY : 0);
}

CLT_SMALL uint clt_in_unwritten(CLT_NEWS, CLT_OBJECT o, ulong offset, uint size, uint kind, uint poison, uint site)
{
    __global uchar *bytes = o->unwritten + offset;
    int was_unwritten = bytes[0] | bytes[size - 1];
    if (kind != CLT_READ && (was_unwritten || poison & CLT_COPY)) {
        /* A granule has 1, 2 or 4 bytes. */
        bytes[0] = bytes[size - 1] = bytes[size / 2] = bytes[(size - 1) / 2] = poison & CLT_COPY ? 1 : 0;
    }
    if (!was_unwritten || kind == CLT_WRITE)
        return 0;
    if (!news->kind)
        CLT_TELL(CLT_UNWRITTEN, offset, CLT_NEVER_WRITTEN);
    return CLT_POISON(site & CLT_SITE_MASK) | CLT_COPY;
}

CLT_SMALL uint clt_in_shadows(CLT_ITEM, CLT_NEWS, CLT_OBJECT o, ulong offset, ulong form, uint site, uint poison,
                              __private const uchar *value)
{
    uint size = CLT_LANE_SIZE(form), lanes = CLT_LANES_OF(form), kind = CLT_KIND_OF(form);
    int is_local = (o->flags & CLT_IN_LOCAL) != 0;
    ulong stamp = clt_stamp(c, is_local ? c->local_epoch : c->global_epoch, CLT_KIND_IN_CELL(form), site);
    /* The largest power of two that divides the size, up to a granule. */
    uint step = min(size & -size, 1u << o->shift);
    uint result = 0;
    uint lane = 0, within = 0;
    for (uint done = 0; done < (32 - clz(lanes)) * size; done += step) {
        if (lanes >> lane & 1) {
            uint stored = poison >> lane & 1 ? poison : 0, held = 0;
            if (o->marks)
                held = clt_in_marks(o, offset + done, kind, stored);
            if (o->cells) {
                uint hash = kind != CLT_WRITE ? 0 : value ? clt_hash(value + done, step) : (uint)c->item & CLT_HASH_MASK;
                held = clt_in_cells(c, news, o, offset + done, stamp | CLT_PUT(hash, HASH), kind == CLT_READ, stored, site);
            }
            if (o->unwritten)
                held = clt_in_unwritten(news, o, offset + done, step, kind, stored, site);
            if (held)
                result = clt_join(result, held | 1u << lane);
        }
        within += step;
        if (within == size)
            lane++, within = 0;
    }
    return result;
}

CLT_SMALL int clt_leaves_member(CLT_OBJECT o, ulong offset) { return o->member_size && offset - o->member_offset >= o->member_size; }

CLT_SMALL uint clt_in_object(CLT_ITEM, CLT_NEWS, CLT_OBJECT o, ulong address, ulong form, uint site, uint poison,
                             __private const uchar *value)
{
    uint lanes = CLT_LANES_OF(form), flags = (uint)form;
    ulong offset = address - o->start;
    if (offset > o->size || (ulong)(32 - clz(lanes)) * CLT_LANE_SIZE(form) > o->size - offset) {
        CLT_TELL(CLT_OUT_OF_BOUNDS, offset, o->size);
        return CLT_REFUSED;
    }
    if (address & (1u << (flags & 7)) - 1) {
        CLT_TELL(CLT_MISALIGNED, offset, 1u << (flags & 7));
        return CLT_REFUSED;
    }
    if (clt_leaves_member(o, offset))
        CLT_TELL(CLT_OUTSIDE_MEMBER, offset - o->member_offset, o->member_size);
    if (poison & lanes && o->flags & CLT_IN_LOCAL)
        CLT_TELL(CLT_STORED, (poison & ~CLT_COPY) >> 16, 0);
    if (poison & lanes && o->flags & CLT_IN_GLOBAL && !(poison & CLT_COPY))
        CLT_TELL(CLT_USED, poison >> 16, 0);
    if (o->flags & (CLT_READ_ONLY | CLT_WRITE_ONLY | CLT_TYPE_MASK | CLT_HAS_ENDED)) {
        if (o->flags & (CLT_KIND_OF(form) == CLT_READ ? CLT_WRITE_ONLY : CLT_READ_ONLY))
            CLT_TELL(CLT_AGAINST_FLAGS, offset, 0);
        if (o->flags & CLT_TYPE_MASK && flags & CLT_TYPE_MASK && (o->flags ^ flags) & CLT_TYPE_MASK)
            CLT_TELL(CLT_OTHER_TYPE, offset, 0);
        if (o->flags & CLT_HAS_ENDED)
            CLT_TELL(CLT_ENDED, offset, 0);
    }
#if CLT_HAS_COPIES
    if (c->copy_site && o == c->copy_object && address - c->copy_start < c->copy_size && !(flags & CLT_ONLY_BOUNDS))
        CLT_TELL(CLT_COPY_PENDING, offset, c->copy_site);
#endif
    if (flags & CLT_ONLY_BOUNDS || !(o->marks || o->cells || o->unwritten))
        return 0;
    return clt_in_shadows(c, news, o, offset, form, site, poison, value);
}

#if CLT_LOOKS_UP
/* The largest of the kernel's arguments and local variables that an address lies in, if any. `spaces` are those that the
 * pointer may point to. */
CLT_CHECK CLT_OBJECT clt_listed_at(CLT_ITEM, ulong address, uint spaces)
{
    CLT_OBJECT found = 0;
    /* A pointer that names no address space may point to both only where it is generic. */
    for (uint i = 0; i < c->object_count && (CLT_HAS_GENERIC || spaces != (CLT_IN_GLOBAL | CLT_IN_LOCAL)); i++) {
        CLT_OBJECT o = c->objects + i;
        if (o->flags & spaces && address - o->start < o->size && (!found || o->size > found->size))
            found = o;
    }
    return found;
}

CLT_SMALL int clt_find_allocation(CLT_ITEM, ulong address, __private clt_object *found)
{
    __global const ulong *row = c->table + c->table[CLT_ALLOCATIONS_AT];
    for (uint i = 0; i < c->table[CLT_ALLOCATION_COUNT]; i++, row += CLT_ROW_WORDS) {
        if (address - row[CLT_ADDRESS_OF_ROW] < row[CLT_SIZE]) {
            clt_argument(c, found, row[CLT_ADDRESS_OF_ROW], row, (uint)row[CLT_SHIFT], 0, 0);
            return 1;
        }
    }
    return 0;
}
#endif

/* Returns the poison of what the memory held, or CLT_REFUSED. */
CLT_CHECK uint clt_any_access(CLT_ITEM, CLT_OBJECT o, ulong address, ulong form, uint site, uint poison, __private const uchar *value)
{
    clt_news all = {0, 0, 0};
    CLT_NEWS = &all;
    uint result = 0;
#if CLT_LOOKS_UP
    clt_object found;
    uint spaces = (uint)form & (CLT_IN_GLOBAL | CLT_IN_LOCAL);
    if (o && address < o->start) {
        /* The pointer may have stood just past the end of the object before. */
        CLT_OBJECT before = clt_listed_at(c, address, spaces);
        if (before && before->start + before->size == o->start)
            o = before;
    }
    if (!o)
        o = clt_listed_at(c, address, spaces);
    if (!o && (spaces == CLT_IN_GLOBAL || CLT_HAS_GENERIC && spaces & CLT_IN_GLOBAL) && clt_find_allocation(c, address, &found))
        o = &found;
    if (!o && spaces == CLT_IN_GLOBAL && !c->table[CLT_KNOWS_ALL_MEMORY]) {
        c->log[CLT_UNKNOWN_MEMORY] = 1;
    } else if (!o && spaces == CLT_IN_GLOBAL) {
        CLT_TELL(CLT_STRAY, address, 0);
        result = CLT_REFUSED;
    }
#endif
    if (o)
        result = clt_in_object(c, news, o, address, form, site, poison, value);
    if (news->kind)
        clt_report(c, news->kind, site, o ? o->site : 0, news->a, news->b);
    return result;
}

/* Records a read of local memory that is defined, and that nobody has written since the last barrier.
 * Returns whether it is one. */
CLT_SMALL int clt_read_quickly(CLT_ITEM, __global ulong *cell, ulong mine)
{
    ulong old = *cell;
    if ((old ^ mine) & (CLT_PUT(CLT_TAG_MASK, TAG) | CLT_PUT(CLT_HOLDS_MASK, HOLDS)))
        return 0;
    if (CLT_FIELD(old ^ mine, EPOCH)) {
        *cell = mine;
        old = cell[c->zero];
    }
    if (CLT_FIELD(old ^ mine, KIND))
        return 0;
    if (CLT_FIELD(old ^ mine, WHO) && !(old & CLT_MANY))
        *cell = old | CLT_MANY;
    return 1;
}

/* The same, with a short way for the accesses that are most frequent and need no report. */
CLT_CHECK uint clt_access(CLT_ITEM, CLT_OBJECT o, ulong address, ulong form, uint site, uint poison, __private const uchar *value)
{
    uint lanes = CLT_LANES_OF(form), flags = (uint)form, is_read = CLT_KIND_OF(form) == CLT_READ;
    uint length = (32 - clz(lanes)) * CLT_LANE_SIZE(form);
    if (o && !(CLT_HAS_COPIES && c->copy_site) && !(poison & lanes) && !(address & (1u << (flags & 7)) - 1)) {
        ulong offset = address - o->start;
        uint forbidding = CLT_HAS_ENDED | (is_read ? CLT_WRITE_ONLY : CLT_READ_ONLY);
        int is_of_its_type = !(o->flags & CLT_TYPE_MASK) || !((o->flags ^ flags) & CLT_TYPE_MASK) || !(flags & CLT_TYPE_MASK);
        int is_inside = length <= o->size && offset <= o->size - length && !clt_leaves_member(o, offset);
        if (is_inside && !(o->flags & forbidding) && is_of_its_type && !o->unwritten) {
            if (!o->cells && !o->marks)
                return 0;
            if (o->marks && length <= 1u << o->shift && !o->marks[offset >> o->shift])
                return 0;
            /* It must take whole granules, and leave out no lane between its first and its last. */
            int is_whole = !(((uint)offset | length) & (1u << o->shift) - 1) && !(lanes & lanes + 1);
            if (o->cells && is_read && o->flags & CLT_IN_LOCAL && is_whole && !(flags & CLT_ONLY_BOUNDS)) {
                ulong mine = clt_stamp(c, c->local_epoch, CLT_KIND_IN_CELL(form), site);
                __global ulong *cells = o->cells + ((uint)offset >> o->shift);
                uint done = 0, count = length >> o->shift;
                while (done < count && clt_read_quickly(c, cells + done, mine))
                    done++;
                if (done == count)
                    return 0;
            }
        }
    }
    return clt_any_access(c, o, address, form, site, poison, value);
}

#define CLT_OF_KIND(form, kind) ((form) | (kind) << CLT_FORM_KIND_SHIFT)
#define clt_load(c, o, address, form, site) clt_access(c, o, address, CLT_OF_KIND(form, CLT_READ), site, 0, 0)
#define clt_store(c, o, address, form, site, poison, value) \
    (clt_access(c, o, address, CLT_OF_KIND(form, CLT_WRITE), site, poison, (__private const uchar *)(value)) != CLT_REFUSED)

/* An atomic operation that computes from the old value uses it. */
CLT_SMALL int clt_atomic(CLT_ITEM, CLT_OBJECT o, ulong address, ulong form, uint site, int uses_old_value)
{
    uint poison = clt_access(c, o, address, CLT_OF_KIND(form, CLT_ATOMIC), site, 0, 0);
    if (uses_old_value)
        clt_use(c, poison, site);
    return poison != CLT_REFUSED;
}

/* ---- Barriers and waiting ---- */

/* Says where the work-item goes next: to the barrier at this site, or to the kernel's end. 0 is not known.
 * Returns the short number of the site that the first of its group has named. */
CLT_CHECK uint clt_head_for(CLT_ITEM, uint site)
{
    if (!c->meeting || site >> CLT_SITE_BITS == 0 || c->barriers == CLT_EPOCH_MASK)
        return site >> CLT_SITE_BITS;
    ulong mine = clt_stamp(c, c->barriers, 0, site);
    ulong other = *c->meeting;
    if (CLT_FIELD(other, TAG) != c->tag || CLT_FIELD(other, EPOCH) != c->barriers) {
        *c->meeting = mine;
        other = c->meeting[c->zero];
    }
    int is_now = CLT_FIELD(other, TAG) == c->tag && CLT_FIELD(other, EPOCH) == c->barriers;
    int is_other_item = CLT_FIELD(other, WHO) != CLT_FIELD(mine, WHO);
    if (!is_now || !is_other_item || CLT_FIELD(other, PLACE) == CLT_FIELD(mine, PLACE))
        return site >> CLT_SITE_BITS;
    clt_report(c, CLT_DIVERGENCE, site, 0, 0, other);
    return CLT_FIELD(other, PLACE);
}

/* Which way to go at a branch. One that would leave its group goes with it, since the driver might crash or hang. */
CLT_SMALL int clt_branch(CLT_ITEM, int holds, uint if_true, uint if_false)
{
    uint own = holds ? if_true : if_false, other = holds ? if_false : if_true;
    uint agreed = clt_head_for(c, own);
    return agreed != own >> CLT_SITE_BITS && agreed == other >> CLT_SITE_BITS ? !holds : holds;
}

CLT_CHECK void clt_reach_barrier(CLT_ITEM, uint site, uint fences)
{
    clt_head_for(c, site);
    /* The counts stop at their limit, and from then on all accesses of the group count as ordered. */
    if (c->barriers == CLT_EPOCH_MASK - 1)
        c->log[CLT_TOO_MANY_BARRIERS] = 1;
    c->barriers += c->barriers != CLT_EPOCH_MASK;
    c->local_epoch += (fences & CLK_LOCAL_MEM_FENCE) && c->local_epoch != CLT_EPOCH_MASK;
    c->global_epoch += (fences & ~CLK_LOCAL_MEM_FENCE) && c->global_epoch != CLT_EPOCH_MASK;
}

/* For a loop that only waits for another work-item. It is ended at last, so that the run goes on. */
CLT_CHECK int clt_keeps_waiting(CLT_ITEM, uint rounds, uint site)
{
    if (rounds == CLT_LONG_WAIT)
        clt_report(c, CLT_SPIN, site, 0, rounds, 0);
    if (rounds == CLT_ENDLESS_WAIT)
        c->log[CLT_GAVE_UP_WAITING] = 1;
    return rounds < CLT_LONG_WAIT || !*(volatile __global uint *)(c->log + CLT_GAVE_UP_WAITING);
}

CLT_SMALL void clt_begin_copy(CLT_ITEM, CLT_OBJECT o, ulong start, ulong size, uint site)
{
    c->copy_object = o, c->copy_start = start, c->copy_size = size, c->copy_site = site;
}

CLT_CHECK void clt_leave_kernel(CLT_ITEM)
{
    if (c->copy_site)
        clt_report(c, CLT_COPY_PENDING, c->copy_site, 0, 0, 0);
}

/* Mesa's llvmpipe gives each loop only one round once a kernel has used up its rounds, and the checks use some too. */
CLT_CHECK void clt_leave_loop(CLT_ITEM, uint site)
{
    uint value = 1;
    for (uint round = 0; round < 2 + c->zero; round++)
        value = value * value + 1;
    if (value != 5)
        clt_report(c, CLT_LOOP_CUT, 0, site, 0, 0);
}

/* ---- Images ---- */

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

/* ---- Setting up ---- */

CLT_SMALL void clt_begin(CLT_ITEM, __global uint *log, __global const ulong *table, __global ulong *cells, uint launch)
{
    uint width = CLT_GROUP_SIZE(0), height = CLT_GROUP_SIZE(1);
    c->log = log, c->table = table, c->cells = cells, c->meeting = 0;
    c->objects = 0, c->object_count = 0, c->returned_object = 0, c->returned_poison = 0;
    c->group_width = width, c->group_height = height, c->group_size = width * height * (uint)CLT_GROUP_SIZE(2);
    c->group = ((ulong)get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
    c->item = c->group * c->group_size + (get_local_id(2) * height + get_local_id(1)) * width + get_local_id(0);
    c->group_start = (uint)(c->group * c->group_size);
    c->zero = (uint)table[CLT_ZERO], c->launch = launch, c->tag = launch % CLT_TAG_MASK + 1;
    c->local_epoch = c->global_epoch = c->barriers = 0;
    c->local_cells_used = 0, c->copy_site = 0;
}

/* So many cells for the group alone. Where there is no room for all groups, each run takes some. */
CLT_CHECK __global ulong *clt_group_cells(CLT_ITEM, ulong count)
{
    ulong groups = c->table[CLT_GROUPS_AT_ONCE], first = c->local_cells_used * groups;
    ulong place = c->group - c->table[CLT_FIRST_GROUP];
    c->local_cells_used += count;
    if (c->local_cells_used * groups > c->table[CLT_LOCAL_CELLS] || c->group >= c->table[CLT_GROUPS_IN_ALL]) {
        c->log[CLT_LACKS_CELLS] = 1;
        return 0;
    }
    return place < groups ? c->cells + first + place * count : 0;
}

CLT_SMALL void clt_share(CLT_ITEM, __private clt_object *o)
{
    o->cell_count = (uint)(o->size + (1u << o->shift) - 1 >> o->shift);
    o->cells = clt_group_cells(c, o->cell_count);
}

/* For the program's variable in global memory that has this number. */
CLT_SMALL void clt_share_variable(CLT_ITEM, __private clt_object *o, uint number)
{
    if (c->table[CLT_VARIABLE_CELLS] == CLT_NONE)
        return;
    o->cells = c->cells + c->table[CLT_VARIABLE_CELLS] + number * CLT_CELLS_A_VARIABLE;
    o->cell_count = CLT_CELLS_A_VARIABLE;
    if (o->size >> o->shift > CLT_CELLS_A_VARIABLE)
        c->log[CLT_LACKS_CELLS] = 1;
}

/* How many marks a private variable gets. A very large one gets none, since the stack may have no room. */
#define CLT_MARKS(size, shift) ((size) >> (shift) > CLT_MAX_MARKS ? 1 : ((size) >> (shift)) + 1)

CLT_CHECK void clt_leave_unset(__private clt_object *o, __private ushort *marks, uint count)
{
    if (o->size >> o->shift >= count)
        return;
    o->marks = marks;
    for (uint i = 0; i < count; i++)
        marks[i] = CLT_POISON(o->site) >> 16;
}
