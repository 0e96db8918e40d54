"""A fitted tree as text, rules, decision paths, Graphviz source, a diagram layout and a table of split scores."""
