// Threads that race on new names, on wrap-around, on frames that they hand on, and on a ring that is deleted.
#include <edgevitals.h>

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

int main(int, char **arguments) {
    const int frames = std::stoi(arguments[1]);
    std::atomic<bool> is_deleting{arguments[2] != nullptr};
    ev::Pipeline pipeline("threads"), inner("inner");
    auto work = [&] {
        for (int number = 0; number < frames || is_deleting; number++) try {
                ev::Frame frame(pipeline);
                frame.set("long", std::string(3000, 'x').c_str());
                ev::Stage stage(("stage " + std::to_string(number % 7)).c_str());
                ev::Frame nested(inner);
                ev::quant_error(0.5);
                if (number % 10 == 0) throw std::runtime_error("no image");
            } catch (const std::exception &) {
            }
    };
    const std::string ring = ev_process_v1_.path;
    const ev_ring_ *before = ev_process_v1_.ring;
    std::vector<std::thread> threads;
    for (int number = 0; number < 4; number++) threads.emplace_back(work);
    if (is_deleting) {
        unlink(ring.c_str());
        while (__atomic_load_n(&ev_process_v1_.ring, __ATOMIC_ACQUIRE) == before) std::this_thread::yield();
        is_deleting = false;
    }
    for (auto &thread : threads) thread.join();

    std::unique_ptr<ev::Frame> handed(new ev::Frame(pipeline, ev::explicit_frame));
    std::thread([&] { ev::Stage stage(*handed, "elsewhere"); }).join();
    handed->drop("stale");
}
