"""Owners' terms and published codes."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "terms",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("message", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "editions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("last", sa.Integer, nullable=False),
        sa.Column("live", sa.Boolean, nullable=False),
        sa.UniqueConstraint("owner", "name"),
    )
    op.create_table(
        "items",
        sa.Column("edition", sa.Integer, primary_key=True),
        sa.Column("modality", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("code", sa.LargeBinary, nullable=False),
        sa.Column("classes", sa.Integer, nullable=False),
        sa.Column("fields", sa.Text),
        sqlite_with_rowid=False,
    )
