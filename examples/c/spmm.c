// Multiplies a sparse matrix by a dense one, with the kernel in examples/spmm.sparse. docs/c.md says how to build it.
//
//     spmm [ROWS WIDTH CALLS]
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "spmm.h"

enum { ENTRIES_PER_ROW = 16 };

static int64_t nanoseconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// Alignment is optional, but a SIMD load is faster when it does not straddle two cache lines.
static float *aligned_floats(size_t count) { return aligned_alloc(64, (count * sizeof(float) + 63) / 64 * 64); }

int main(int argc, char **argv) {
    int rows = 1024, width = 32, calls = 10;
    if (argc == 4) rows = atoi(argv[1]), width = atoi(argv[2]), calls = atoi(argv[3]);
    if (rows < ENTRIES_PER_ROW || rows > 1 << 24 || width < 1 || calls < 1) {
        fprintf(stderr, "usage: spmm [ROWS WIDTH CALLS], with 16 to 2^24 rows\n");
        return 2;
    }
    int count = rows * ENTRIES_PER_ROW, stride = rows / ENTRIES_PER_ROW;
    size_t points = (size_t)rows * (size_t)width;
    int32_t *positions = calloc(rows + 1, sizeof *positions), *columns = calloc(count, sizeof *columns);
    float *values = calloc(count, sizeof *values);
    sparsec_dense_2d_f32 x = {.shape = {rows, width}, .values = aligned_floats(points)};
    sparsec_dense_2d_f32 y = {.shape = {rows, width}, .values = aligned_floats(points)};
    if (!positions || !columns || !values || !x.values || !y.values) return 1;
    for (int row = 0; row <= rows; row++) positions[row] = row * ENTRIES_PER_ROW;
    for (int entry = 0; entry < count; entry++) {
        columns[entry] = entry % ENTRIES_PER_ROW * stride + (int)(entry * 7919LL % stride);
        values[entry] = (float)(entry % 5 + 1);
    }
    for (size_t point = 0; point < points; point++) x.values[point] = (float)(point % 7);
    sparsec_csr_f32 a = {
        .shape = {rows, rows}, .count = count, .positions = positions, .coordinates = columns, .values = values};

    int64_t fastest = INT64_MAX;
    for (int call = 0; call < calls; call++) {
        int64_t start = nanoseconds();
        if (spmm_call(&a, &x, &y) != SPARSEC_OK) {
            fprintf(stderr, "spmm: %s\n", sparsec_error());
            return 1;
        }
        int64_t time = nanoseconds() - start;
        if (time < fastest) fastest = time;
        // The columns of `a` are sorted and the first call has validated its arrays, so later calls can skip the check.
        a.trusted = 1;
    }

    double checksum = 0;
    for (size_t point = 0; point < points; point++) checksum += y.values[point] * (double)(point % 1021);
    printf("checksum %.0f\nmicroseconds %.2f\n", checksum, 1e-3 * (double)fastest);
    free(positions), free(columns), free(values), free(x.values), free(y.values);
    return 0;
}
