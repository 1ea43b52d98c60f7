"""How a page's server says no."""

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse

from hashfed.errors import HashfedError

API = "/api/v1"


class Problem(BaseModel):
    code: str = Field(description="A fixed word for programs, such as `read_only`.")
    error: str = Field(description="What went wrong.")
    fix: str = Field(description="What to do about it.")


class RequestError(HashfedError):
    """A refusal whose advice suits someone who has only the page or the API."""

    def __init__(self, status: int, code: str, error: str, fix: str) -> None:
        super().__init__(f"{error} {fix}".strip())
        self.status, self.problem = status, Problem(code=code, error=error, fix=fix)

    def reply(self, path: str) -> JSONResponse:
        """The routes outside the versioned API give one text."""
        content = self.problem.model_dump() if path.startswith(API) else {"error": str(self)}
        return JSONResponse(
            content, self.status, {"www-authenticate": "Bearer"} if self.status == 401 else None
        )
