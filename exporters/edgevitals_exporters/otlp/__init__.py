"""OTLP, through the official SDK and exporters. Importing `senders` loads them; `settings` and `reply` do not."""
