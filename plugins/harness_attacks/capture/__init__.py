"""Records the operators that a model really runs, as a plain graph, and runs such a graph again."""
