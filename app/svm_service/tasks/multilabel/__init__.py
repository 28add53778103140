"""Several labels a row: a machine, a probability and a threshold for each label."""
