"""The most probable state, of all the variables or of some."""
