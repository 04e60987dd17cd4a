// Prints the count and the sum of each result, where each summed size is 0 or 1.
#include <stdio.h>

#include "sampled.h"

static double total(const float *values, int64_t count) { return count ? values[0] + total(values + 1, count - 1) : 0; }

int main(void) {
    sparsec_csr_f32 s = {{2, 3}, 3, (int32_t[]){0, 2, 3}, (int32_t[]){0, 2, 1}, (float[]){1, 2, 3}, 0, NULL};
    float ones[] = {1, 1, 1, 1, 1, 1};
    for (int both = 0; both < 4; both++) {
        int64_t k = both % 2, l = both / 2;
        sparsec_dense_2d_f32 a = {{2, k}, ones}, b = {{k, 3}, ones};
        sparsec_csc_f32 y;
        sparsec_coo_1d_f32 z;
        if (sampled_call(&s, &a, &b, &(sparsec_dense_3d_f32){{l, 2, 3}, ones}, &y, &z) != SPARSEC_OK) return 1;
        printf("%d %g %d %g\n", (int)y.count, total(y.values, y.count), (int)z.count, total(z.values, z.count));
        sparsec_release(y.owner), sparsec_release(z.owner);
    }
    return 0;
}
