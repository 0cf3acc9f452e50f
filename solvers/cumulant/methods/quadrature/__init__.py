"""Dense models whose couplings have a low rank, such as Curie–Weiss, Potts and Hopfield models."""
