/* Checks one access to memory against its object, and keeps the shadows. */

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
