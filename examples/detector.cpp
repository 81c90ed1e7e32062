// A C++ pipeline whose accelerator fails on the last frame but one. Sleeping stands in for the work.
//
//     edgevitals agent &
//     g++ -O2 -pthread -I"$(edgevitals include-dir)" examples/detector.cpp -o detector && ./detector
//     edgevitals explain

#include <edgevitals.h>

#include <chrono>
#include <cstdio>
#include <thread>

static void work(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

static void infer(bool accelerator_fails) {
    ev::Stage stage("infer");
    if (accelerator_fails) ev::fallback("npu_failed", "yolo");
    work(accelerator_fails ? 400 : 6);
    ev::quant_error(0.012, "yolo");
}

int main() {
    ev::Pipeline detector("detector", "v1.4.2-int8", /*deadline_ms=*/100);
    for (int number = 0; number < 50; number++) {
        ev::Frame frame(detector);
        frame.set("source", "cam0");
        frame.set_int("number", number);
        {
            ev::Stage stage("preprocess");
            work(2);
        }
        infer(number == 48);
        if (number == 48) std::printf("%s\n", frame.trace_id().data());
    }
}
