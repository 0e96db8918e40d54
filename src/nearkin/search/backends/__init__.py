"""The search algorithms. Each implements `Searcher`, and none imports another."""
