/* The C interface, a fork in mid-span, and a death in mid-stage. */
#include <edgevitals.h>

#include <sys/wait.h>

int main(void) {
    ev_pipeline pipeline;
    ev_span frame, stage, nothing;
    ev_pipeline_init(&pipeline, "plain", "v1", 0, 10);
    ev_stage_begin(&nothing, NULL, NULL, 0);
    ev_end(&nothing);
    ev_fallback(NULL, "at_load", NULL);

    errno = EDOM;
    ev_frame_begin(&frame, &pipeline, NULL, 0);
    ev_stage_begin(&stage, &frame, "read", EV_WAIT);
    if (errno != EDOM) return 1;
    pid_t child = fork();
    ev_end(&stage);
    ev_end(&frame);
    if (child) return waitpid(child, NULL, 0) == child ? 0 : 1;

    ev_frame_begin(&frame, &pipeline, NULL, 0);
    ev_stage_begin(&stage, &frame, "fatal", 0);
    _exit(0);
}
