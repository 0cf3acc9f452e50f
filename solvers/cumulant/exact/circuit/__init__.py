"""A narrow model compiled once into a circuit, which answers any evidence, eight cases at a time."""
