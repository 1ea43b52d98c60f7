"""The URL of a PostgreSQL database, which is kept apart from its password."""

from urllib.parse import unquote, urlsplit

from hashfed.errors import HashfedError

PASSWORD_FILE = "database.password"
_FORM = (
    "Write the database as postgresql://USER@HOST:PORT/NAME. Give its password in PGPASSWORD or in "
    f"{PASSWORD_FILE}, beside coordinator.yaml."
)


def split_password(url: str) -> tuple[str, str]:
    """`url` without its password, and the password. No error quotes either."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = urlsplit("")
    # A password that holds one of / ? # ends the host early, and leaves the @ behind it.
    if parts.scheme not in ("postgresql", "postgres") or "@" in parts.path + parts.query or "#" in url:
        raise HashfedError(_FORM)
    credentials, _, hosts = parts.netloc.rpartition("@")
    user, _, password = credentials.partition(":")
    options = []
    for option in filter(None, parts.query.split("&")):
        name, _, value = option.partition("=")
        if name == "password":
            password = value
        elif "password" in unquote(name).lower():
            raise HashfedError("The database's URL holds a secret. Put it in libpq's service file instead.")
        else:
            options.append(option)
    query = "?" * bool(options) + "&".join(options)
    bare = f"postgresql://{user}{'@' * bool(user)}{hosts}{parts.path}{query}"
    if "password=" in unquote(bare).lower():
        raise HashfedError(_FORM)
    return bare, unquote(password)
