"""Create the schema"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade():
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_blobs")),
    )
    op.create_table(
        "results",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("input_key", sa.Text(), nullable=False),
        sa.Column("engine_version", sa.Text(), nullable=False),
        sa.Column("artifacts", sa.JSON(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("nodes_before", sa.BigInteger(), nullable=True),
        sa.Column("nodes_after", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_results")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("results", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_results_input_key"), ["input_key"], unique=False)

    op.create_table(
        "tokens",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("can_submit", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tokens")),
        sa.UniqueConstraint("digest", name=op.f("uq_tokens_digest")),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("engine_version", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_workers")),
    )
    op.create_table(
        "artifacts",
        sa.Column("result", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["blob"], ["blobs.digest"], name=op.f("fk_artifacts_blob")),
        sa.ForeignKeyConstraint(["result"], ["results.seq"], name=op.f("fk_artifacts_result"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("result", "name", name=op.f("pk_artifacts")),
    )
    with op.batch_alter_table("artifacts", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_artifacts_blob"), ["blob"], unique=False)

    op.create_table(
        "cluster_members",
        sa.Column("result", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("cluster", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["result"], ["results.seq"], name=op.f("fk_cluster_members_result"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("result", "cluster", "position", name=op.f("pk_cluster_members")),
    )
    op.create_table(
        "clusters",
        sa.Column("result", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("fields", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["result"], ["results.seq"], name=op.f("fk_clusters_result"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("result", "ordinal", name=op.f("pk_clusters")),
    )
    op.create_table(
        "graphs",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["model"], ["blobs.digest"], name=op.f("fk_graphs_model")),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_graphs")),
        sa.UniqueConstraint("project", "id", name=op.f("uq_graphs_project_id")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("graphs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_graphs_model"), ["model"], unique=False)

    op.create_table(
        "stream_assignments",
        sa.Column("result", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("stream", sa.BigInteger(), nullable=False),
        sa.Column("fields", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["result"], ["results.seq"], name=op.f("fk_stream_assignments_result"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("result", "ordinal", name=op.f("pk_stream_assignments")),
    )
    op.create_table(
        "stream_events",
        sa.Column("result", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.Column("record_after", sa.Text(), nullable=False),
        sa.Column("wait_before", sa.Text(), nullable=False),
        sa.Column("fields", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["result"], ["results.seq"], name=op.f("fk_stream_events_result"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("result", "ordinal", name=op.f("pk_stream_events")),
    )
    op.create_table(
        "graph_data",
        sa.Column("graph", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["blob"], ["blobs.digest"], name=op.f("fk_graph_data_blob")),
        sa.ForeignKeyConstraint(["graph"], ["graphs.seq"], name=op.f("fk_graph_data_graph"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("graph", "name", name=op.f("pk_graph_data")),
    )
    with op.batch_alter_table("graph_data", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_graph_data_blob"), ["blob"], unique=False)

    op.create_table(
        "jobs",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("graph", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("profile", sa.Text(), nullable=True),
        sa.Column("samples", sa.Text(), nullable=True),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("function", sa.Text(), nullable=True),
        sa.Column("source", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("input_key", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("timeout_s", sa.Double(), nullable=True),
        sa.Column("memory_mb", sa.BigInteger(), nullable=True),
        sa.Column("use_cache", sa.Boolean(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=True),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("result", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["graph"], ["graphs.seq"], name=op.f("fk_jobs_graph")),
        sa.ForeignKeyConstraint(["profile"], ["blobs.digest"], name=op.f("fk_jobs_profile")),
        sa.ForeignKeyConstraint(["result"], ["results.seq"], name=op.f("fk_jobs_result")),
        sa.ForeignKeyConstraint(["samples"], ["blobs.digest"], name=op.f("fk_jobs_samples")),
        sa.ForeignKeyConstraint(["source"], ["results.seq"], name=op.f("fk_jobs_source"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_jobs")),
        sa.UniqueConstraint("id", name=op.f("uq_jobs_id")),
        sa.UniqueConstraint("idempotency_key", "project", name=op.f("uq_jobs_idempotency_key_project")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_jobs_graph"), ["graph"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_input_key"), ["input_key"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_profile"), ["profile"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_project_seq"), ["project", "seq"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_result"), ["result"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_samples"), ["samples"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_source"), ["source"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_status_project_seq"), ["status", "project", "seq"], unique=False)
        derivation = sa.text("function IS NOT NULL")
        batch_op.create_index(
            batch_op.f("ix_jobs_status_function"),
            ["status", "function"],
            sqlite_where=derivation,
            postgresql_where=derivation,
        )

    op.create_table(
        "job_labels",
        sa.Column("job", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.seq"], name=op.f("fk_job_labels_job"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job", "label", name=op.f("pk_job_labels")),
    )
    with op.batch_alter_table("job_labels", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_job_labels_project_label_job"), ["project", "label", "job"], unique=False)
