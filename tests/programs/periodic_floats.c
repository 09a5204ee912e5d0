/* Floats as tests make them, with a frame number in each block. Their trace shrinks a hundredfold in a zip. */
#include "case.h"

int main(void)
{
    size_t count = 8 << 20;
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = i % 16384 == 0 ? i : (i % 1000) * 0.37f;
    setup();
    copy_buffer(count * sizeof *values, values);
    return 0;
}
