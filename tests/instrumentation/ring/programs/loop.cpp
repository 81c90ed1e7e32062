// Spans in a loop, between two marks that a system-call trace can find. Any allocation in between aborts.
#include <edgevitals.h>

static bool is_measuring;
extern "C" void *__libc_malloc(size_t);
extern "C" void *malloc(size_t size) { return is_measuring ? abort(), nullptr : __libc_malloc(size); }

int main() {
    ev::Pipeline pipeline("loop");
    is_measuring = access("begin mark", F_OK);
    for (int number = 0; number < 100000; number++) {
        ev::Frame frame(pipeline);
        ev::Stage stage("step");
        frame.set("source", "cam0");
    }
    is_measuring = !access("end mark", F_OK);
}
