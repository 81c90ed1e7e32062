import threading
import time

from edgevitals_agent.board.readings import Reading
from edgevitals_agent.board.sampler import Sensor, read_all


def prompt(tree, now_ns):
    return Reading(memory_pressure=now_ns)


def test_a_stuck_sensor_is_left_out_entered_once_and_taken_back_when_it_answers(tmp_path):
    release, entered = threading.Event(), []

    def stuck(tree, now_ns):
        entered.append(now_ns)
        release.wait()
        return prompt(tree, now_ns)

    sensors = [Sensor("stuck", stuck, tmp_path), Sensor("prompt", prompt, tmp_path)]
    for now_ns in (1, 2, 3):
        read_all(sensors, now_ns, rediscover=False)
        assert [sensor.outcome.reading.memory_pressure for sensor in sensors] == [None, now_ns]
    assert "left out" in sensors[0].outcome.problem
    assert entered == [1]

    release.set()
    deadline = time.monotonic() + 20
    while sensors[0].outcome.problem:
        assert time.monotonic() < deadline
        read_all(sensors, 4, rediscover=False)
    assert sensors[0].outcome.reading.memory_pressure == 4


def test_a_sensor_that_raises_is_reported_and_the_rest_are_read(tmp_path):
    sensors = [Sensor("broken", lambda tree, now_ns: 1 / 0, tmp_path), Sensor("prompt", prompt, tmp_path)]
    read_all(sensors, 1, rediscover=False)
    assert "ZeroDivisionError" in sensors[0].outcome.problem
    assert sensors[1].outcome.reading.memory_pressure == 1
