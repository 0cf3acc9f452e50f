"""A request's fields, checked and turned into questions for the solvers."""
