"""A directed q = Π q(x_v | x_parents(v)) whose bound is found exactly, by eliminating one variable at a time.

Eliminating v replaces each table that holds it by that table's expectation under q(x_v | parents), and adds the
entropy. If the parents are all of v's neighbours this is exact elimination; if there are none it is mean field.
In between, the tables stay apart and each gains only the parents, so q's treewidth may be far above what is stored.
"""
