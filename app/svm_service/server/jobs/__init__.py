"""Training in the background: the queue, the worker, and the child process that fits."""
