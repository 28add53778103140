"""A lane is a DBOS queue, with a fit process in each worker. The quick lane lets small jobs overtake a long one."""

# Stored with every waiting job, so they must not change.
MAIN_LANE = "training"
QUICK_LANE = "quick"
TASK_LANE = "tasks"  # for the tasks of passes over large tables. It has a process for each core.
