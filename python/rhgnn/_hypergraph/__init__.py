"""The Hypergraph class, and the arrays behind it."""
