"""What `infer` can be asked for, and how each output is made and written."""
