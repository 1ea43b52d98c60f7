"""The change log, which starts with one entry for each owner."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    table = op.create_table(
        "change_log",
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("earlier", sa.Text, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("awaited", sa.Boolean, nullable=False),
        sa.Column("changes", sa.LargeBinary),
    )
    op.create_index("ix_change_log_owner", "change_log", ["owner", "number"])
    owners = op.get_bind().exec_driver_sql("SELECT owner FROM terms").scalars().all()
    same = {"earlier": "", "time": 0, "awaited": True}
    rows = [{"number": n, "owner": one, "token": secrets.token_hex(8)} for n, one in enumerate(owners, 1)]
    op.bulk_insert(table, [row | same for row in rows])
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE editions ALTER last TYPE bigint")
        # An id may hold any character, and PostgreSQL's text cannot hold NUL.
        op.execute(
            "ALTER TABLE items ALTER id TYPE bytea USING convert_to(id, 'UTF8'), "
            'ALTER modality TYPE text COLLATE "C"'
        )
