"""Independent bits under parity checks: error-correcting codes, and detector error models."""
