"""The outbox against a collector that misbehaves."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as stubs

from tests.support.collector import ACCEPT, decode
from tests.support.waiting import wait_for

FAILURES = """
    for number in range(20):
        frame = ev.pipeline("poison" if number == 7 else "detector").start()
        frame.end("failed")
        say(frame.trace_id)
"""


def trace_ids(spans):
    return sorted(span.trace_id for span in spans)


@pytest.mark.parametrize(
    ("answer", "hint"),
    [
        ((503, {"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"}, b""), "HTTP 503"),
        ((401, {}, b""), "check the token"),
        ((400, {}, b"plain HTTP sent to an HTTPS port"), "HTTP 400"),
        ((200, {"Content-Type": "text/html"}, b"<html>Please log in</html>"), "captive portal"),
        ((302, {"Location": "/login"}, b""), "captive portal"),
    ],
)
def test_no_answer_but_acceptance_discards_the_backlog(idle_agent, collector, answer, hint):
    collector.answer = lambda spans: answer
    expected = idle_agent.run(FAILURES)
    agent = idle_agent.start(env=collector.env)
    agent.await_metric("edge_agent_export_up", 0)
    agent.await_metric("edge_agent_export_backlog", 20)
    assert hint in agent.log
    collector.answer = lambda spans: ACCEPT
    agent.await_metric("edge_agent_export_backlog", 0)
    assert trace_ids(collector.spans) == sorted(expected)


@pytest.mark.parametrize(("status", "left", "refused"), [(400, 0, 1), (500, 1, 0)])
def test_a_trace_that_the_collector_will_never_take_blocks_no_other(idle_agent, collector, status, left, refused):
    collector.answer = lambda spans: (status, {}, b"") if any(span.name == "poison" for span in spans) else ACCEPT
    expected = idle_agent.run(FAILURES)
    agent = idle_agent.start(env=collector.env)
    agent.await_metric("edge_agent_exported_spans_total", 19, result="accepted")
    assert trace_ids(collector.spans) == sorted(expected[:7] + expected[8:])
    assert agent.metric("edge_agent_export_backlog") == left
    assert agent.metric("edge_agent_exported_spans_total", result="refused") == refused


def test_a_partial_success_is_counted_and_not_repeated(idle_agent, collector):
    partial = messages.ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
    collector.answer = lambda spans: (200, ACCEPT[1], partial.SerializeToString())
    idle_agent.run(FAILURES)
    agent = idle_agent.start(env=collector.env)
    agent.await_metric("edge_agent_exported_spans_total", 20)
    assert agent.metric("edge_agent_exported_spans_total", result="refused") == 2 * len(collector.requests)


def test_the_standard_variables_configure_the_export(idle_agent, collector):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/base",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20abc",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "",
        "OTEL_RESOURCE_ATTRIBUTES": "site=north",
        "OTEL_SERVICE_NAME": "agents-own",
    }
    idle_agent.run(
        'with ev.pipeline("named"): pass', env={"OTEL_SERVICE_NAME": "sorter", "OTEL_RESOURCE_ATTRIBUTES": "a=b%2Cc"}
    )
    idle_agent.run('with ev.pipeline("plain"): pass')
    idle_agent.start(env=variables)
    resource = collector.await_span(name="named").resource
    assert {
        "service.name": "sorter",
        "a": "b,c",
        "site": "north",
        "edge.device": "test-board",
    }.items() <= resource.items()
    assert collector.await_span(name="plain").resource["service.name"] == "agents-own"
    request = collector.requests[0]
    assert (request.path, request.headers["Authorization"]) == ("/base/v1/traces", "Bearer abc")
    assert request.headers["Content-Encoding"] == "gzip"


def test_grpc_keeps_the_backlog_through_a_bad_token_and_drops_only_what_is_invalid(idle_agent):
    received, calls = [], []

    class Service(stubs.TraceServiceServicer):
        def Export(self, request, context):
            calls.append(dict(context.invocation_metadata())["authorization"])
            if len(calls) == 1:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "expired")
            if any(span.name == "poison" for span in decode(request)):
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no")
            received.extend(decode(request))
            return messages.ExportTraceServiceResponse()

    expected = idle_agent.run(FAILURES)
    server = grpc.server(ThreadPoolExecutor(1))
    stubs.add_TraceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        variables = {"ENDPOINT": f"http://127.0.0.1:{port}", "PROTOCOL": "grpc", "HEADERS": "authorization=abc"}
        agent = idle_agent.start(env={f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()})
        agent.await_metric("edge_agent_exported_spans_total", 20)
        agent.stop()
    finally:
        server.stop(0).wait()
    assert (trace_ids(received), set(calls)) == (sorted(expected[:7] + expected[8:]), {"abc"})


def test_stopping_sends_the_last_frames(idle_agent, collector):
    agent = idle_agent.start(env=collector.env)
    expected = agent.run(FAILURES)
    agent.stop()
    assert trace_ids(collector.spans) == sorted(expected)


def test_stopping_does_not_wait_for_a_collector_that_never_answers(idle_agent, collector):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        expected = idle_agent.run(FAILURES)
        idle_agent.start(env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "60"})
        with silent.accept()[0]:
            idle_agent.stop()
    idle_agent.start(env=collector.env)
    wait_for(lambda: trace_ids(collector.spans) == sorted(expected))


def test_kills_at_random_moments_during_an_outage_lose_nothing_and_count_nothing_twice(idle_agent, collector):
    collector.answer = lambda spans: (503, {}, b"")
    agent = idle_agent.start(env=collector.env)
    program = agent.spawn("""
        import select
        pipeline, number = ev.pipeline("detector"), 0
        faults = ["RKNPU: job timeout, flags: 0x0:", "hwmon hwmon1: Undervoltage detected!"]
        faults.append("soctherm: OC ALARM 0x00000001")
        while not select.select([sys.stdin], [], [], 0)[0] or faults:
            number += 1
            with pipeline as frame, ev.stage("run"):
                time.sleep(0.004)
                if number % 300 == 0 and faults:
                    kernel(faults.pop())
                if number % 25 == 0:
                    frame.end("failed")
                    say(frame.trace_id)
        say(number)
    """)
    generator, counted = random.Random(1), 0
    for _ in range(6):
        time.sleep(generator.uniform(0, 2.5))  # the moment of the kill, not a wait
        counted += agent.metric("edge_model_frames_total") or 0
        time.sleep(generator.uniform(0, 0.01))
        agent.kill()
        agent.start(env=collector.env)
    *failed, frames = program.communicate("\n")[0].split()
    agent.await_rings_stored()
    assert int(frames) * 0.8 <= counted + agent.metric("edge_model_frames_total") <= int(frames)
    collector.answer = lambda spans: ACCEPT
    agent.await_metric("edge_agent_export_backlog", 0)
    assert trace_ids(collector.find(name="detector", is_error=True)) == sorted(failed)
    incidents = collector.find(name="edge.incident")
    assert [span.attributes["edge.incident.count"] for span in incidents] == [1, 1, 1]
