"""The operations behind the routes, which join models to storage and know nothing of HTTP."""
