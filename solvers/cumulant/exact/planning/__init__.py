"""The search for an order, a tree and slices that fit the budget."""
