"""Training, scoring and looking into a model in the caller's own process, with the service's code and no server."""
