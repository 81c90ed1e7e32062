"""One process for each camera, and one detector behind a queue. A frame is pickled along with its image.

A frame that finds the queue full is dropped and counted. The last camera dies halfway, which shows in its
edge_model_last_frame_timestamp_seconds, and in `edgevitals top`. Sleeping stands in for the cameras and the model.

    edgevitals agent &
    python examples/camera_processes.py --frames 300
"""

import argparse
import multiprocessing
import queue
import time

import edgevitals as ev

detector = ev.pipeline("doorways", model_version="v3-int8", deadline_ms=150)


def capture(name, frames, images):
    for number in range(frames):
        frame = detector.start()
        frame.set(source=name, number=number)
        with frame.stage("capture", wait=True):
            time.sleep(1 / 30)
        try:
            images.put_nowait((frame, b"pixels"))
        except queue.Full:
            frame.drop("queue_full")


def detect(images):
    for frame, _image in iter(images.get, None):
        with frame.stage("infer"):
            time.sleep(0.008)
        frame.end()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=300, help="for each camera")
    parser.add_argument("--start-method", choices=multiprocessing.get_all_start_methods(), default="spawn")
    arguments = parser.parse_args()
    context = multiprocessing.get_context(arguments.start_method)
    images = context.Queue(4)
    lengths = {"front": arguments.frames, "back": arguments.frames, "side": arguments.frames // 2}
    cameras = [context.Process(target=capture, args=(name, frames, images)) for name, frames in lengths.items()]
    worker = context.Process(target=detect, args=(images,))
    for process in (worker, *cameras):
        process.start()
    for camera in cameras:
        camera.join()
    images.put(None)
    worker.join()


if __name__ == "__main__":
    main()
