"""What every process has: settings, logs, metrics and the machine's limits."""
