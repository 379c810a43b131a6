"""A query's rows, read through SQLAlchemy. It is imported only where a config has `ingest.sql`."""
