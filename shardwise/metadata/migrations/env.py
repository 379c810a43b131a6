"""Alembic runs this, inside the transaction that `Database` opened."""

from alembic import context

from shardwise.metadata.tables import Base

context.configure(connection=context.config.attributes["connection"], target_metadata=Base.metadata)
context.run_migrations()
