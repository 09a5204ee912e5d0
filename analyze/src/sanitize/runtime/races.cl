/* Finds races.
 *
 * A cell holds one access, and flags for the others that it stands for. No lock guards a cell.
 * Each value in one is an access that did happen, so a lost update can hide a race, but not make one up. */

#define CLT_FIELD(cell, name) ((uint)((cell) >> CLT_##name##_SHIFT) & CLT_##name##_MASK)
#define CLT_PUT(value, name) ((ulong)((value) & CLT_##name##_MASK) << CLT_##name##_SHIFT)
/* Several work-items have made this access. */
#define CLT_MANY (1UL << 61)
/* Global memory: they were of several groups. */
#define CLT_MANY_GROUPS (1UL << 62)
/* Local memory has that bit and CLT_GROUP_WROTE's for what the granule holds. */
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
        int is_harmless = kind == CLT_WRITE ? has_written && is_same_value && !CLT_IS_STRICT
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
