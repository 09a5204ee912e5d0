/* Sets up a work-item, and the objects that its pointers are checked against. */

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
    c->local_cells_used = 0, c->copy_site = 0, c->rounds_astray = 0;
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
