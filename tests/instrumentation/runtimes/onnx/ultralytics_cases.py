"""The real Ultralytics, offline, on an untrained model. It is AGPL and large, so this is run by hand, by this path."""

import numpy as np
import pytest
from ultralytics import YOLO

import edgevitals as ev

IMAGE = np.zeros((64, 64, 3), np.uint8)
QUIET = {"imgsz": 64, "verbose": False}
STAGES = ["yolov8n.preprocess", "yolov8n.inference", "yolov8n.postprocess"]


def test_each_image_of_a_stream_is_a_frame_that_its_consumer_is_not_inside(recording, tmp_path):
    import cv2

    for name in ("a.png", "b.png"):
        cv2.imwrite(str(tmp_path / name), IMAGE)
    for _ in ev.wrap(YOLO("yolov8n.yaml")).predict(tmp_path, stream=True, **QUIET):
        assert ev.current_frame() is None
    assert recording.stage_names() == STAGES * 2
    assert [frame.pipeline for frame in recording.frames()] == ["yolov8n"] * 2
    assert recording.attributes() == {"file": str(tmp_path / "b.png")}


def test_inside_a_frame_the_stages_join_it_and_other_models_are_left_alone(recording):
    model, other = ev.wrap(YOLO("yolov8n.yaml"), name="people"), YOLO("yolov8n.yaml")
    with ev.pipeline("detector"):
        model(IMAGE, **QUIET)
        other(IMAGE, **QUIET)
    assert recording.stage_names() == [name.replace("yolov8n", "people") for name in STAGES]
    assert [frame.pipeline for frame in recording.frames()] == ["detector"]


def test_a_failure_ends_the_frame_and_passes_through(recording):
    model = ev.wrap(YOLO("yolov8n.yaml"))
    model(IMAGE, **QUIET)
    model.predictor.model = type("Broken", (), {**vars(model.predictor.model), "stride": 32, "format": ""})()
    with pytest.raises((TypeError, AttributeError)):
        model.predictor(IMAGE)
    assert [frame.failed for frame in recording.frames()] == [False, True]
    assert ev.current_frame() is None


def test_embedding_ends_the_frame_after_inference(recording):
    ev.wrap(YOLO("yolov8n.yaml")).embed(IMAGE, **QUIET)
    assert (recording.stage_names(), len(recording.frames())) == (STAGES[:2], 1)


def test_instrument_nests_the_runtimes_run_in_the_inference_stage(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = YOLO("yolov8n.yaml").export(format="onnx", imgsz=64, simplify=False)
    source = """
        import sys, edgevitals, numpy
        edgevitals.instrument()
        from ultralytics import YOLO
        model = YOLO(sys.argv[1], task="detect")
        for _ in range(2):
            model(numpy.zeros((64, 64, 3), "uint8"), imgsz=64)
    """
    result = program(source, path)
    _, run, inference, _ = result.ring.stages()[-4:]
    assert (run.name, inference.name, run.parent) == ("yolov8n.run", "yolov8n.inference", inference.id)
    assert result.ring.fallbacks() == []
    assert "edgevitals" not in result.stderr
