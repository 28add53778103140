"""The HTTP service: routes, jobs, storage, monitoring and the page. Only `main` and `cli` import it."""
