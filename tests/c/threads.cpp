// The first calls of one kernel, all at once.
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

extern "C" {
#include "rotate.h"
}

int main() {
    const int count = 8;
    const int64_t length = 100000;
    std::atomic<int> right{0};
    std::vector<std::thread> threads;
    for (int number = 0; number < count; number++) {
        threads.emplace_back([&, number] {
            const std::complex<float> by(0, float(number));
            std::vector<std::complex<float>> xs(length, {1, 2}), ys(length), expected(length, by * xs[0]);
            sparsec_dense_1d_c64 x{{length}, xs.data()}, y{{length}, ys.data()};
            right += rotate_call(&by, &x, &y) == SPARSEC_OK && ys == expected;
        });
    }
    for (auto &thread : threads) thread.join();
    std::printf("%d of %d are right\n", right.load(), count);
}
