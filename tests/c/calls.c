// Right and wrong calls of the kernels in kernels.sparse.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "add.h"
#include "banded.h"
#include "lookup.h"
#include "nearest.h"
#include "others.h"
#include "scale.h"
#include "shift.h"
#include "spmv.h"
#include "weights.h"
#include "wide.h"

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, sparsec_error()), exit(1)
#define FAILS(call, status, message) CHECK((call) == (status) && strstr(sparsec_error(), message))
#define HOLDS(array, type, ...) CHECK(!memcmp(array, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))

static const int32_t POSITIONS[] = {0, 2, 3}, COLUMNS[] = {0, 2, 1};
static const float VALUES[] = {1, 2, 3};
static const sparsec_csr_f32 A = {{2, 3}, 3, POSITIONS, COLUMNS, VALUES, 0, NULL};
static float xs[] = {1, 10, 100}, ys[3];
static const sparsec_dense_1d_f32 X = {{3}, xs}, Y = {{2}, ys};

static void bad_pointers_and_shapes(void) {
    sparsec_csr_f32 a = A;
    FAILS(spmv_call(NULL, &X, &Y), SPARSEC_BAD_ARGUMENT, "`a`: the pointer is null");
    FAILS(spmv_call(&A, &X, &(sparsec_dense_1d_f32){{2}, NULL}), SPARSEC_BAD_ARGUMENT, "`y`: `values` is null");
    FAILS(spmv_call(&A, &X, &(sparsec_dense_1d_f32){{2}, xs + 1}), SPARSEC_BAD_ARGUMENT, "`y` overlaps `x`");
    a.values = (const float *)((const char *)VALUES + 1);
    FAILS(spmv_call(&a, &X, &Y), SPARSEC_BAD_ARGUMENT, "not aligned to 4 bytes");
    FAILS(spmv_call(&A, &Y, &Y), SPARSEC_BAD_SHAPE, "K is 3, from axis 1 of `a`");
    FAILS(spmv_call(&A, &X, &(sparsec_dense_1d_f32){{3}, ys}), SPARSEC_BAD_SHAPE, "has shape [3], but needs [2]");
    FAILS(spmv_call(&A, &(sparsec_dense_1d_f32){{-3}, xs}, &Y), SPARSEC_BAD_SHAPE, "`x`: shape[0] is -3");
    FAILS(sparsec_set_threads(-1), SPARSEC_BAD_ARGUMENT, "from 0 to 512");

    sparsec_csr_f32 empty = {{2, 0}, 0, (int32_t[]){0, 0, 0}, NULL, NULL, 0, NULL};
    ys[0] = ys[1] = 7;
    CHECK(spmv_call(&empty, &(sparsec_dense_1d_f32){{0}, NULL}, &Y) == SPARSEC_OK);
    HOLDS(ys, float, 0, 0);
}

static void bad_arrays(void) {
    sparsec_csr_f32 a = A;
    a.positions = (int32_t[]){1, 3, 4};
    FAILS(spmv_call(&a, &X, &Y), SPARSEC_BAD_DATA, "`a`: level 1: positions must start at 0, not 1");
    a.positions = (int32_t[]){0, 2, 900};
    FAILS(spmv_call(&a, &X, &Y), SPARSEC_BAD_DATA, "positions end at 900, but there are 3");
    a.positions = POSITIONS, a.coordinates = (int32_t[]){0, -1, 1};
    FAILS(spmv_call(&a, &X, &Y), SPARSEC_BAD_DATA, "coordinate -1 at index 1 is negative");
    a.coordinates = (int32_t[]){0, 3, 1};
    FAILS(spmv_call(&a, &X, &Y), SPARSEC_BAD_DATA, "coordinate 3 at index 1 is out of range");
    FAILS(lookup_call(&X, &(sparsec_dense_1d_i32){{2}, (int32_t[]){1, 5}}, &Y), SPARSEC_BAD_DATA, "5");
}

static void sparse_results(void) {
    sparsec_csr_f32 unsorted = {{2, 3}, 3, (int32_t[]){0, 3, 3}, (int32_t[]){2, 1, 2}, VALUES, 0, NULL}, sum, again;
    CHECK(add_call(&A, &unsorted, &sum) == SPARSEC_OK && sum.count == 4 && sum.trusted);
    HOLDS(sum.positions, int32_t, 0, 3, 4);
    HOLDS(sum.coordinates, int32_t, 0, 1, 2, 1);
    HOLDS(sum.values, float, 1, 2, 6, 3);
    CHECK(add_call(&sum, &sum, &again) == SPARSEC_OK);
    sparsec_release(sum.owner);
    CHECK(spmv_call(&again, &X, &Y) == SPARSEC_OK);
    HOLDS(ys, float, 1242, 60);
    sparsec_release(again.owner);
    sparsec_release(NULL);

    // Planned for sizes of 1024.
    int64_t far = (int64_t)1 << 40, places[] = {1, far - 1}, swapped[] = {far - 1, 1};
    sparsec_coo_pos64_crd64_f32 a = {{far, far}, 2, places, swapped, VALUES, 0, NULL}, both;
    CHECK(wide_call(&a, &a, &both) == SPARSEC_OK && both.count == 2);
    HOLDS(both.coordinates1, int64_t, far - 1, 1);
    HOLDS(both.values, float, 3, 3);
    sparsec_release(both.owner);
}

static void other_formats(void) {
    // The main diagonal, and the one above it.
    sparsec_dia_f32 band = {{2, 3}, 2, (int32_t[]){2, 3}, (float[]){1, 2, 0, 0, 3, 4}, 0, NULL};
    CHECK(banded_call(&band, &X, &Y) == SPARSEC_OK);
    HOLDS(ys, float, 31, 420);
    sparsec_csr_fill_inf_f32 lengths = {{2, 3}, 3, POSITIONS, COLUMNS, VALUES, 0, NULL};
    CHECK(nearest_call(&lengths, &X, &Y) == SPARSEC_OK);
    HOLDS(ys, float, 2, 13);
}

static void scalars_sizes_and_updates(void) {
    float factor = 2, total, own[] = {1, 2, 3}, grid[4];
    CHECK(scale_call(&factor, &(sparsec_dense_1d_f32){{3}, own}, &total) == SPARSEC_OK && total == 6);
    HOLDS(own, float, 2, 4, 6);
    FAILS(scale_call(own, &(sparsec_dense_1d_f32){{3}, own}, &total), SPARSEC_BAD_ARGUMENT, "`NULL` overlaps `int`");
    CHECK(shift_call(2, &X, &(sparsec_dense_2d_f32){{2, 2}, grid}) == SPARSEC_OK);
    HOLDS(grid, float, 10, 10, 100, 100);
    FAILS(shift_call(-2, &X, &(sparsec_dense_2d_f32){{2, 2}, grid}), SPARSEC_BAD_SHAPE, "R is -2");
    FAILS(shift_call(2, &(sparsec_dense_1d_f32){{0}, NULL}, &(sparsec_dense_2d_f32){{0, 2}, grid}), SPARSEC_BAD_SHAPE,
          "N - 1 in `y` is -1");
}

static void static_operands(void) {
    float values[] = {1, 2, 3};
    sparsec_csr_f32 a = A;
    weights_prepared *prepared;
    a.values = values;
    FAILS(weights_prepare(&a, NULL), SPARSEC_BAD_ARGUMENT, "is null");
    CHECK(weights_prepare(&a, &prepared) == SPARSEC_OK);
    memset(values, 0, sizeof values);
    CHECK(weights_call(prepared, &(sparsec_dense_1d_f32){{2}, xs}, &(sparsec_dense_1d_f32){{3}, ys}) == SPARSEC_OK);
    HOLDS(ys, float, 1, 30, 2);
    FAILS(weights_call(prepared, &X, &Y), SPARSEC_BAD_SHAPE, "M is 2, from axis 0 of `a`");
    FAILS(others_call((others_prepared *)prepared, &X, &Y), SPARSEC_BAD_ARGUMENT, "`others_prepare`");
    sparsec_release(prepared);
}

int main(void) {
    CHECK(sparsec_set_threads(3) == SPARSEC_OK && !*sparsec_error());
    bad_pointers_and_shapes();
    bad_arrays();
    sparse_results();
    other_formats();
    scalars_sizes_and_updates();
    static_operands();
    sparsec_release_spare_memory();
    puts("passed");
    return 0;
}
