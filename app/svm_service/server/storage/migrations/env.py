"""Alembic's entry point. The caller supplies a connection that already holds the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
