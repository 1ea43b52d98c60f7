"""The owner's items, the features of added ones, and the encoder that coded them."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    head = op.create_table(
        "head",
        sa.Column("edition", sa.Text, nullable=False),
        sa.Column("start", sa.Integer, nullable=False),
        sa.Column("last", sa.Integer, nullable=False),
        sa.Column("held", sa.Boolean, nullable=False),
        sa.Column("withdrawn", sa.Boolean, nullable=False),
        sa.Column("trained", sa.Text),
    )
    op.bulk_insert(
        head, [{"edition": secrets.token_hex(8), "start": 0, "last": 0, "held": False, "withdrawn": False}]
    )
    op.create_table(
        "batches",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "items",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("modality", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("code", sa.LargeBinary, nullable=False),
        sa.Column("classes", sa.Integer, nullable=False),
        sa.Column("fields", sa.Text),
        sa.Column("by_label", sa.Boolean, nullable=False),
        sa.Column("title", sa.Text),
        sa.Column("link", sa.Text),
        sa.Column("file", sa.Text),
        sa.Column("text", sa.Text),
        sa.Column("row", sa.Integer),
        sa.Column("batch", sa.Integer),
        sa.Column("edited", sa.Boolean, nullable=False),
        sa.UniqueConstraint("id", "modality"),
    )
    op.create_index("items_by_batch", "items", ["batch"], sqlite_where=sa.text("batch IS NOT NULL"))
