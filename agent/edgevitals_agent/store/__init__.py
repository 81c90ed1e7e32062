"""One SQLite file that holds kept traces and incidents, and is also the OTLP outbox."""
