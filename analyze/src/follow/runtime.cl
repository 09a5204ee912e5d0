/* Writes the stories of some work-items, or lists those that store to one place, or seeks a NaN or an infinity.
 * cltrace puts the constants of stand_in.rs before this file, and the program after. There is no loop here, since Mesa's
 * llvmpipe would count its rounds as the kernel's. */

#define CLT_TELLS (CLT_MODE == 0)
#define CLT_WATCHES (CLT_MODE == 1)
#define CLT_SEEKS_NAN (CLT_MODE == 2)

typedef struct {
    __global const ulong *request;
    __global ulong *log;
    /* An entry has two words. The first entry of a story has its work-item plus one, and how many follow. */
    __global ulong *story;
    uint room, count;
    ulong item;
    uint barriers;
    /* The size is 0 until the object is known, and in other groups than the one asked for. */
    ulong watched, watched_size;
    int is_in_group;
    uint call;
} clt_follower;

#define CLT_FOLLOWER __private clt_follower *clt_f
#define CLT_CALLED static __attribute__((noinline))
#define CLT_INLINED static __attribute__((always_inline))

/* A pixel as an address that no memory has. */
#define CLT_PIXEL(x, y, z) (1UL << 63 | (ulong)(uint)(z) << 42 | (ulong)(uint)(y) << 21 | (uint)(x))

CLT_INLINED ulong clt_id(uint axis) { return get_global_id(axis) - get_global_offset(axis); }

CLT_INLINED int clt_group_has(uint axis, ulong id) { return id - (clt_id(axis) - get_local_id(axis)) < get_local_size(axis); }

CLT_INLINED void clt_begin(CLT_FOLLOWER, __global const ulong *request, __global ulong *log, ulong call)
{
    ulong wanted = request[CLT_ITEM], width = get_global_size(0), height = get_global_size(1);
    clt_f->request = request, clt_f->log = log, clt_f->call = (uint)call;
    clt_f->item = (clt_id(2) * height + clt_id(1)) * width + clt_id(0);
    clt_f->is_in_group = clt_group_has(0, wanted % width) & clt_group_has(1, wanted / width % height) & clt_group_has(2, wanted / width / height);
    clt_f->room = clt_f->count = clt_f->barriers = 0;
    clt_f->watched = request[CLT_OFFSET];
    clt_f->watched_size = request[CLT_OBJECT] == CLT_ANY_IMAGE;
    clt_f->story = log;
    if (CLT_TELLS && (request[CLT_WHOLE_GROUP] ? clt_f->is_in_group : clt_f->item == wanted)) {
        ulong stories = request[CLT_WHOLE_GROUP] ? get_local_size(0) * get_local_size(1) * get_local_size(2) : 1;
        ulong place = (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
        clt_f->room = (uint)((request[CLT_ENTRIES] - 1) / stories);
        clt_f->story = log + 2 * (1 + place % stories * clt_f->room);
        clt_f->story[0] = clt_f->item + 1;
        log[0] = clt_f->room;
    }
}

#if !CLT_TELLS && !CLT_WATCHES

#define clt_note(follower, site, word) ((void)0)
#define clt_note_address(follower, site, address, size) ((void)0)
#define clt_object clt_note_address
#define clt_watch clt_note_address

/* Tests of the bits, since with fast mathematics a compiler may take isnan() to be false. */
#define CLT_IS_SOUGHT(magnitude, infinity) (CLT_SEEKS_NAN ? (magnitude) > infinity : (magnitude) == infinity)
#define CLT_IS_SOUGHT_half(bits) CLT_IS_SOUGHT((bits) & 0x7fff, 0x7c00)
#define CLT_IS_SOUGHT_float(bits) CLT_IS_SOUGHT((bits) & 0x7fffffffu, 0x7f800000u)
#define CLT_IS_SOUGHT_double(bits) CLT_IS_SOUGHT((bits) & 0x7fffffffffffffffUL, 0x7ff0000000000000UL)

/* The log has three numbers of 32 bits: the complements of the first call and of its first work-item, and how many
 * such stores that call makes. */
CLT_CALLED void clt_mark(volatile __global uint *log, uint call, ulong item)
{
    if (log[0] <= ~call && atomic_max(log, ~call) <= ~call) {
        atomic_max(log + 1, ~(uint)min(item, 0xfffffffeUL));
        atomic_inc(log + 2);
    }
}

#define clt_seek(follower, is_sought) \
    ((is_sought) ? clt_mark((volatile __global uint *)(follower)->log, (follower)->call, (follower)->item) : (void)0)

#elif CLT_WATCHES

#define clt_note(follower, site, word) ((void)0)
#define clt_note_address(follower, site, address, size) ((void)0)

CLT_INLINED void clt_object(CLT_FOLLOWER, uint site, ulong address, ulong size)
{
    if (clt_f->request[CLT_OBJECT] == site && (clt_f->is_in_group || !clt_f->request[CLT_WHOLE_GROUP]))
        clt_f->watched = address + clt_f->request[CLT_OFFSET], clt_f->watched_size = 1;
}

/* The log has a count, and an entry for each store: its work-item and barriers, and the start of its value. */
CLT_CALLED void clt_list_store(__global ulong *log, ulong entries, ulong item, uint barriers, ulong word)
{
    uint entry = 1 + atomic_inc((volatile __global uint *)log);
    if (entry < entries)
        log[2 * entry] = item, log[2 * entry + 1] = (ulong)barriers << 32 | (uint)word;
}

CLT_INLINED void clt_watch(CLT_FOLLOWER, ulong address, ulong size, ulong word)
{
    if (clt_f->watched_size && clt_f->watched - address < size)
        clt_list_store(clt_f->log, clt_f->request[CLT_ENTRIES], clt_f->item, clt_f->barriers, word);
}

#else

CLT_CALLED void clt_note(CLT_FOLLOWER, ulong site, ulong word)
{
    if (clt_f->count < clt_f->room) {
        clt_f->story[1] = ++clt_f->count;
        if (clt_f->count < clt_f->room)
            clt_f->story[2 * clt_f->count] = site, clt_f->story[2 * clt_f->count + 1] = word;
    }
}

#define clt_note_address(follower, site, address, size) clt_note(follower, (ulong)(size) << 32 | (site), address)
#define clt_object clt_note_address
#define clt_watch(follower, address, size, word) ((void)0)

#endif

#ifndef clt_seek
#define clt_seek(follower, is_sought) ((void)0)
#endif

#define clt_barrier(follower, site) ((follower)->barriers++, clt_note(follower, site, 0))
