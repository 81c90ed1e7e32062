"""OTLP, through the official SDK and exporters. `senders` loads them; `settings`, `reply` and `retries` do not."""
