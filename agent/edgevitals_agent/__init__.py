"""The sidecar: reads rings, the kernel log and the board, and says what happened. Start at `service`."""
