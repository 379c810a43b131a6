"""The work, as plain typed functions on Arrow data. Nothing here knows of Prefect or the database."""
