// Prints what a loop gives for good `static` indices, and its error for bad ones.
#include <stdio.h>

#include "growth.h"

int main(void) {
    for (int bad = 0; bad < 2; bad++) {
        float rates[] = {0, 0}, y[2];
        int32_t ids[] = {1, bad ? 2000000000 : 0};
        growth_prepared *prepared = NULL;
        int status = growth_prepare(&(sparsec_dense_1d_f32){{2}, rates}, &(sparsec_dense_1d_i32){{2}, ids}, &prepared);
        if (status == SPARSEC_OK) status = growth_call(prepared, &(sparsec_dense_1d_f32){{2}, y});
        if (status == SPARSEC_OK) printf("%g\n", y[0] + y[1]);
        else puts(sparsec_error());
        sparsec_release(prepared);
    }
    return 0;
}
