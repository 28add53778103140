"""The HTTP service: routes, jobs, storage, monitoring and the page. Only `main` and `cli` import it."""

import gc

# Loading the libraries makes many objects and no garbage. With rarer collections, each process starts a fifth sooner.
gc.set_threshold(20_000)
