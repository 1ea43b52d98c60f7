"""Files that came through the page or the API. Each is kept for as long as its item is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hashfed_client.folder import OwnerFolder
from hashfed_client.store.collection import Collection


@contextmanager
def deleting_uploads(
    folder: OwnerFolder, collection: Collection, ids: Sequence[str] | None
) -> Iterator[None]:
    """Around a change to the items of these ids, or to all, delete the uploads that it leaves unused."""

    def in_use() -> set[Path]:
        if not folder.uploads.exists():
            return set()
        items, uploads = (
            collection.added() if ids is None else collection.find_all(ids),
            folder.uploads.resolve(),
        )
        return {file for item in items if item.file and (file := Path(item.file)).parent == uploads}

    before = in_use()
    yield
    for file in before - in_use():
        file.unlink(missing_ok=True)
