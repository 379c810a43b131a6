"""A run has trials. The one training that each run had becomes its trial 0."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    trials = op.create_table(
        "trials",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("training", sa.JSON(), nullable=False),
        sa.Column("curve", sa.JSON(), nullable=False),
        sa.Column("metrics", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_trials_run_id")),
        sa.PrimaryKeyConstraint("run_id", "number", name=op.f("pk_trials")),
    )
    documents = (sa.column(name, sa.JSON()) for name in ("config", "training", "curve"))
    runs = sa.table("runs", sa.column("id"), sa.column("state"), *documents)
    metrics = sa.text("SELECT name, value FROM metrics WHERE run_id = :run AND split = 'valid' ORDER BY id")
    connection = op.get_bind()
    for run in connection.execute(sa.select(runs)).all():
        if run.training:
            trial = {
                "run_id": run.id,
                "number": 0,
                "state": run.state,
                "params": run.config["train"]["params"],
                "training": run.training,
                "curve": run.curve,
                "metrics": dict(connection.execute(metrics, {"run": run.id}).all()),
            }
            connection.execute(sa.insert(trials), trial)
    with op.batch_alter_table("runs") as table:
        table.drop_column("training")
        table.drop_column("curve")
