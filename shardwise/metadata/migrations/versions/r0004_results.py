"""A run has results besides its metrics: intervals, folds, segments and a threshold."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("results", sa.JSON(), nullable=True))
