// Stands in for the object of the kernel `constant`, with code whose requests make the library's services panic.
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <threads.h>

#include "constant.h"
#include "manifest.h"

typedef uint64_t (*entry)(void *context, uint64_t *slots, uint64_t word);
uint64_t sparsec_enter_1(void *manifest, const uint64_t *words, uint64_t action);

enum { LAUNCH = 3, MATH = 5, NO_SUCH_FUNCTION = 9999 };

static struct {
    void *kept;
    char text[sizeof MANIFEST];
} manifest = {NULL, MANIFEST};
static thrd_t caller;
static atomic_int has_started;

static uint64_t ask(void *context, uint64_t service, uint64_t *slots, uint64_t count) {
    return (*(entry *)context)(context, slots, count << 8 | service);
}

static uint64_t bad_request(void *context, uint64_t *slots, uint64_t word) {
    (void)slots, (void)word;
    return ask(context, MATH, (uint64_t[]){NO_SUCH_FUNCTION, 0}, 2);
}

// The caller's own task does nothing but wait for a worker to take the other.
static uint64_t task(void *context, uint64_t *slots, uint64_t number) {
    if (thrd_equal(thrd_current(), caller)) {
        while (!has_started) thrd_yield();
        return 0;
    }
    has_started = 1;
    return bad_request(context, slots, number);
}

static uint64_t bad_request_on_a_worker(void *context, uint64_t *slots, uint64_t word) {
    (void)slots, (void)word;
    return ask(context, LAUNCH, (uint64_t[]){(uintptr_t)task, 2, 0}, 3);
}

static uint64_t nothing(void *context, uint64_t *slots, uint64_t word) {
    (void)context, (void)slots, (void)word;
    return 0;
}

// The pool's own code panics when it looks for a piece that no task has made.
static uint64_t missing_pieces(void *context, uint64_t *slots, uint64_t word) {
    (void)slots, (void)word;
    return ask(context, LAUNCH, (uint64_t[]){(uintptr_t)nothing, 64, 1, 4}, 4);
}

static entry chosen;

static uint64_t code(void *context, uint64_t *slots, uint64_t word) { return chosen(context, slots, word); }

int main(void) {
    const entry cases[] = {bad_request, bad_request_on_a_worker, missing_pieces};
    float y;
    caller = thrd_current();
    sparsec_set_threads(2);
    for (int number = 0; number < 3; number++) {
        chosen = cases[number];
        int status = (int)sparsec_enter_1(&manifest, (uint64_t[]){(uintptr_t)code, (uintptr_t)&y}, 0);
        printf("%d %s\n", status, sparsec_error());
    }
    return 0;
}
