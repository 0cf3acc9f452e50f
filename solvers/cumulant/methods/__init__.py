"""A folder for each method. A `Step` says what its method proves."""
