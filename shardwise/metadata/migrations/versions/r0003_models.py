"""A run's models are versions. The one model that a run had becomes its version 1, in the folder where it is."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "models",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("attempt_id", sa.Integer(), nullable=False),
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("output", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_models_run_id")),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempts.id"], name=op.f("fk_models_attempt_id")),
        sa.PrimaryKeyConstraint("run_id", "version", name=op.f("pk_models")),
    )
    op.execute(
        """INSERT INTO models (run_id, version, attempt_id, folder, output)
        SELECT runs.id, 1, runs.attempt_id, runs.model, stages.output
        FROM runs JOIN stages ON stages.run_id = runs.id AND stages.name = 'train'
        WHERE runs.model IS NOT NULL AND stages.output IS NOT NULL"""
    )
    with op.batch_alter_table("runs") as table:
        table.drop_column("model")
