"""What a graph looks like: its searches, orders, strengths, forests, feasible states and special forms."""
