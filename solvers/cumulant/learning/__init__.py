"""Parameters from rows of data that may have gaps: counting, EM and the marginal likelihood."""
