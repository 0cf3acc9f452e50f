"""The method `mean_field`: lower bounds from a tractable family, or a mixture of them."""
