"""Three workers behind a thread pool, one for each of an RK3588's NPU cores.

Capture and display stay on the main thread, so each frame is an explicit one: it travels with its image, and the
time it spends in the pool's queue is measured. Sleeping stands in for the NPU.

    edgevitals agent &
    python examples/three_npu_cores.py --frames 300
"""

import argparse
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import edgevitals as ev

CORES = 3
detector = ev.pipeline("detector", model_version="yolov8n-int8", deadline_ms=100)


@ev.stage
def infer(image):
    time.sleep(0.02)  # on the board: models[core].inference([image]), each wrapped with ev.wrap
    return [image]


def work(frame, image):
    with frame.activate():
        return infer(image)


def show(frame, future):
    error = future.exception()
    with frame.stage("display"):
        time.sleep(0.001)
    frame.end(error)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=300)
    pending = deque()
    with ThreadPoolExecutor(CORES) as pool:
        for number in range(parser.parse_args().frames):
            frame = detector.start()
            frame.set(source="cam0", number=number)
            with frame.stage("capture", wait=True):
                time.sleep(0.01)
            pending.append((frame, pool.submit(work, frame, number)))
            if len(pending) > CORES:
                show(*pending.popleft())
        while pending:
            show(*pending.popleft())


if __name__ == "__main__":
    main()
