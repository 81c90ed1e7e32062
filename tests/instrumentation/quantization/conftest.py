from tests.instrumentation.runtimes.fixtures import eager_replay, models, program, recording, warnings_logged

__all__ = ["eager_replay", "models", "program", "recording", "warnings_logged"]
