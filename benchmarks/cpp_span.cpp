// What a C++ span costs beside the two clock reads that it cannot do without.
//
//     g++ -O2 -pthread -I"$(edgevitals include-dir)" benchmarks/cpp_span.cpp -o cpp_span && ./cpp_span

#include <edgevitals.h>

#include <algorithm>
#include <cstdio>
#include <vector>

template <typename Work> static double nanoseconds(Work work) {
    const int count = 100000;
    uint64_t start = ev_now_ns();
    for (int repeat = 0; repeat < count; repeat++) work();
    return double(ev_now_ns() - start) / count;
}

static double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

int main() {
    ev::Pipeline pipeline("benchmark");
    std::vector<double> clocks, stages, frames;
    for (int round = 0; round < 41; round++) {
        clocks.push_back(nanoseconds([] { ev_now_ns(), ev_now_ns(); }));
        frames.push_back(nanoseconds([&] { ev::Frame frame(pipeline); }));
        ev::Frame frame(pipeline);
        stages.push_back(nanoseconds([] { ev::Stage stage("preprocess"); }));
    }
    std::printf("two clock reads  %5.1f ns\n", median(clocks));
    std::printf("a stage          %5.1f ns  %.2f times\n", median(stages), median(stages) / median(clocks));
    std::printf("a frame          %5.1f ns  %.2f times\n", median(frames), median(frames) / median(clocks));
}
