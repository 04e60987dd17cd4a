// Written by sparsec. Link the kernel's object file and libsparsec_c.a.
#ifndef SPARSEC_KERNEL_weights
#define SPARSEC_KERNEL_weights

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef SPARSEC_COMMON_1
#define SPARSEC_COMMON_1
enum {
    SPARSEC_OK = 0, // The results are written.
    SPARSEC_BAD_ARGUMENT = 1, // A pointer is null or misaligned, or a result overlaps another array.
    SPARSEC_BAD_SHAPE = 2, // A size is negative or too large, or disagrees with another.
    SPARSEC_BAD_DATA = 3, // The arrays are malformed, or an index is out of range or too wide.
    SPARSEC_OUT_OF_MEMORY = 4, // The call needs more memory than there is.
    SPARSEC_WRONG_CPU = 5, // This processor lacks instructions that the object uses.
    SPARSEC_INTERNAL_ERROR = 6, // A fault in sparsec itself.
};
// The message of this thread's last error. It lasts until the thread's next one.
const char *sparsec_error(void);
// Frees the arrays of a sparse result, given its `owner`, or else a prepared kernel. Null is ignored.
void sparsec_release(void *owner);
// Sets how many threads each later call may use. With 0, as many as it was compiled for, up to one for each core.
int sparsec_set_threads(int threads);
// Gives the system back the memory, of up to 512 MiB, that is kept for later calls.
void sparsec_release_spare_memory(void);
#endif

#ifndef SPARSEC_CSR_F32
#define SPARSEC_CSR_F32
typedef struct sparsec_csr_f32 {
    int64_t shape[2];
    int64_t count; // of coordinates in level 1
    const int32_t *positions; // a start for each place in level 0, then the count
    const int32_t *coordinates; // d1 : compressed
    const float *values;
    int64_t trusted; // 0 has the arrays checked, and sorted if need be
    void *owner; // of a result, for sparsec_release
} sparsec_csr_f32;
#endif

#ifndef SPARSEC_DENSE_1D_F32
#define SPARSEC_DENSE_1D_F32
typedef struct sparsec_dense_1d_f32 {
    int64_t shape[1];
    float *values;
} sparsec_dense_1d_f32;
#endif

// Holds copies of the `static` operands.
typedef struct weights_prepared weights_prepared;

int weights_prepare(
    const sparsec_csr_f32 *, // a: f32[M, K] csr
    weights_prepared **      // result
);

int weights_call(
    const weights_prepared *,     // from weights_prepare
    const sparsec_dense_1d_f32 *, // x: f32[M]
    const sparsec_dense_1d_f32 *  // result y: f32[K]
);

#ifdef __cplusplus
}
#endif
#endif
