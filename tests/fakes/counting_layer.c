/* Stands for a layer of the user's own: it says so at each clCreateContext. */
#include <stdio.h>
#include <string.h>

static void *table[150];
static void *(*create_below)(void *, unsigned, void *, void *, void *, void *);

static void *create_context(void *properties, unsigned count, void *devices, void *callback, void *data, void *status)
{
    puts("the other layer saw clCreateContext");
    return create_below(properties, count, devices, callback, data, status);
}

int clGetLayerInfo(unsigned name, size_t room, unsigned *value, size_t *size)
{
    if (name != 0x4240)
        return -30;
    if (value)
        *value = 100;
    if (size)
        *size = sizeof *value;
    return 0;
}

int clInitLayer(unsigned entries, void **below, unsigned *entries_out, void ***table_out)
{
    memcpy(table, below, entries * sizeof *table);
    create_below = table[4];
    table[4] = create_context;
    *entries_out = entries, *table_out = table;
    return 0;
}
