"""Alembic migrations. Each released schema has a revision here, applied when a database is opened."""
