"""The brokers, and a token that differs after each change to the roster."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "brokers",
        sa.Column("address", sa.Text, primary_key=True),
        sa.Column("public_key", sa.LargeBinary),
        sa.Column("certificates", sa.LargeBinary),
        sa.Column("status", sa.Text),
    )
    table = op.create_table("roster_token", sa.Column("token", sa.Text, primary_key=True))
    op.bulk_insert(table, [{"token": secrets.token_hex(8)}])
    if op.get_bind().dialect.name == "postgresql":
        # As in SQLite, where every integer has 64 bits and text sorts by its bytes.
        op.execute("ALTER TABLE audit ALTER id TYPE bigint, ALTER count TYPE bigint")
        op.execute("ALTER SEQUENCE audit_id_seq AS bigint")
        for name in ("owners", "cohorts"):
            op.execute(f'ALTER TABLE {name} ALTER name TYPE text COLLATE "C"')
