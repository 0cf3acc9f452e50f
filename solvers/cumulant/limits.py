"""Limits on models and answers. The docs list them in one table."""

MAX_VARIABLES = 20_000_000
MAX_STATES = 1_000_000  # of one variable
MAX_TOTAL_STATES = 250_000_000  # summed over the variables
MAX_FACTORS = 100_000_000
MAX_ARITY = 30  # of a table
MAX_TYPED_ARITY = 1_000_000
MAX_EXPANDED_ENTRIES = 2**24  # summed over the typed factors, where a request needs their tables
MAX_TABLE_ENTRIES = 250_000_000  # summed over the distinct tables
MAX_LOG_WEIGHT = 1e150  # so that sums and products of two stay finite
MAX_ANSWER_NUMBERS = 50_000_000
MAX_ALTERNATIVES = 10_000
MAX_STREAMED_NUMBERS = 2_000_000_000  # in a batch that runs as a job, and so is never held whole
