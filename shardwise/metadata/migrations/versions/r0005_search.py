"""A run may search for its parameters."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("tuning", sa.JSON(), nullable=True))
    op.create_table(
        "search_trials",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_search_trials_run_id")),
        sa.PrimaryKeyConstraint("run_id", "number", name=op.f("pk_search_trials")),
    )
