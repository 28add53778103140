"""A lane is a DBOS queue, and a fit process in each worker. Small jobs pass a long one in the quick lane."""

# Stored with every waiting job, so they must not change.
MAIN_LANE = "training"
QUICK_LANE = "quick"
