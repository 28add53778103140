"""The HTTP interface: routes, guards, errors and metrics."""
