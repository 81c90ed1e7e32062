"""Four-span frames at a steady rate, through the default ring into a real agent. Also the soak:

python benchmarks/agent_throughput.py                                 # 50,000 a second for 20 s
python benchmarks/agent_throughput.py --frames 20000000 --rate 25000  # memory and descriptors must stay flat
"""

import argparse
import sys
import time

import psutil
from rig import cpu_seconds, idle_agent, resident_mib

PRODUCER = """
    first, second, third = (ev.stage(name)(lambda: None) for name in ("preprocess", "infer", "postprocess"))
    frame = ev.pipeline("detector", deadline_ms=30)(lambda: (first(), second(), third()))
    start = time.monotonic()
    for batch in range({frames} // 100):
        for _ in range(100):
            frame()
        late = time.monotonic() - start - batch * 100 / {rate}
        start += max(0, late - 0.02)  # after a stall, go on at the same rate instead of in a burst
        time.sleep(max(0, -late))
"""


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--rate", type=int, default=50_000)
    arguments = parser.parse_args()
    frames = arguments.frames // 100 * 100
    with idle_agent() as agent:
        agent.start()
        used, start = cpu_seconds(agent), time.monotonic()
        program = agent.spawn(PRODUCER.format(frames=frames, rate=arguments.rate))
        while program.poll() is None:
            time.sleep(frames / arguments.rate / 9.5)
            descriptors = psutil.Process(agent.process.pid).num_fds()
            counted = agent.metric("edge_model_frames_total") or 0
            print(f"{counted:12,.0f} frames  {resident_mib(agent):5.1f} MiB  {descriptors} descriptors", flush=True)
        elapsed = time.monotonic() - start
        agent.await_rings_stored()
        used = cpu_seconds(agent) - used
        counted, lost = agent.metric("edge_model_frames_total"), agent.metric("edge_agent_records_lost_total")
        stages = agent.metric("edge_model_inference_latency_seconds_count")
    print(f"{frames:,} frames written within {elapsed:.0f} s; {counted:,.0f} counted, with {stages:,.0f} stages")
    print(f"{lost:,.0f} records lost")
    print(f"{used / counted * 1e6:.1f} µs of CPU a frame, or {counted / used:,.0f} frames a second on a core")
    return (counted, stages, lost) != (frames, 3 * frames, 0)


if __name__ == "__main__":
    sys.exit(main())
