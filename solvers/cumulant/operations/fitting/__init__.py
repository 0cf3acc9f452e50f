"""The data of a fit, and a fit for each sort of model and data."""
