// Prints a long scatter and a product that overflows when it is regrouped, from objects that were planned for neither.
#include <stdio.h>

#include "bins.h"
#include "squares.h"

enum { COUNT = 100000 };

int main(void) {
    static float x[COUNT];
    static int32_t ids[COUNT];
    float y[2], total;
    for (int at = 0; at < COUNT; at++) x[at] = 0.1f, ids[at] = at % 2;
    if (bins_call(&(sparsec_dense_1d_i32){{COUNT}, ids}, &(sparsec_dense_1d_f32){{COUNT}, x}, &(sparsec_dense_1d_f32){{2}, y})) return 1;
    for (int at = 0; at < 100; at++) x[at] = 1e25f;
    if (squares_call(&(sparsec_dense_1d_f32){{100}, x}, &(float){1e-25f}, &total)) return 1;
    printf("%.2f %.2f %.2f\n", y[0], y[1], total);
    return 0;
}
