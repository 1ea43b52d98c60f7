"""The routes behind the coordinator's page. They only read."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, get_args

from fastapi import FastAPI, Query

from hashfed.web.pages import new_page
from hashfed_server.commands.federation import AuditKind
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.status import federation_status


def coordinator_page(folder: CoordinatorFolder) -> FastAPI:
    page = new_page(Path(__file__).parent / "static")

    @page.get("/api/status")
    def status() -> dict[str, Any]:
        return asdict(federation_status(folder)) | {"audit_kinds": get_args(AuditKind)}

    @page.get("/api/audit")
    def audit(
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
        kind: str = "",
        owner: str = "",
        by: str = "",
        of: str = "",
    ) -> list[dict[str, Any]]:
        entries = folder.audit.entries(limit, kinds=[kind] if kind else [], owner=owner, by=by, of=of)
        return [entry._asdict() for entry in reversed(entries)]

    return page
