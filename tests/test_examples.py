"""The pipeline shapes in examples/, each under a real agent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(agent, name, *arguments):
    agent.start("--keep", "all")
    command = [sys.executable, EXAMPLES / name, *arguments]
    subprocess.run(command, env={**os.environ, "EDGEVITALS_DIR": str(agent.rings)}, check=True, timeout=120)
    agent.await_rings_stored()
    assert not agent.incidents()
    return agent.frames()


def stages(frame):
    return [span["name"] for span in frame["spans"][1:]]


def test_frames_through_a_thread_pool_are_one_trace_each_with_their_waits(idle_agent):
    frames = run(idle_agent, "three_npu_cores.py", "--frames", "30")
    assert [stages(frame) for frame in frames] == [["capture", "infer", "display"]] * 30
    assert idle_agent.metric("edge_model_queue_wait_seconds_count") == 30
    assert idle_agent.metric("edge_model_queue_wait_seconds_sum") > 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_frames_across_processes_are_one_trace_each_and_a_dead_camera_shows(idle_agent, method):
    frames = run(idle_agent, "camera_processes.py", "--frames", "60", "--start-method", method)
    assert len({frame["trace_id"] for frame in frames}) == idle_agent.metric("edge_model_frames_total") == 150
    assert all(stages(frame) == ["capture", "infer"][: 2 if frame["outcome"] == "ok" else 1] for frame in frames)
    dropped = sum(frame["outcome"] == "dropped" for frame in frames)
    assert (idle_agent.metric("edge_model_dropped_frames_total", reason="queue_full") or 0) == dropped < 150
    latest = idle_agent.samples("edge_model_last_frame_timestamp_seconds")
    assert (len(latest), min(latest, key=lambda sample: sample.value).labels["source"]) == (3, "side")


def test_token_streams_report_the_first_item_and_the_pace(idle_agent):
    frames = run(idle_agent, "token_stream.py", "--frames", "6")
    assert [stages(frame) for frame in frames] == [["prefill"] + ["decode"] * 8] * 6
    assert idle_agent.metric("edge_model_items_total") == 48
    assert idle_agent.metric("edge_model_items_per_second_count") == 6
    first_s, whole_s = (idle_agent.metric(f"edge_model_{name}_latency_seconds_sum") for name in ("first_item", "frame"))
    assert 0 < first_s < whole_s
