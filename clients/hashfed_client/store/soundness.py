"""Whether an owner's stored state is whole."""

import hashlib
from contextlib import closing
from pathlib import Path

from hashfed.errors import DamageError, HashfedError
from hashfed.runtime.database import check_database
from hashfed.storage import read_bytes
from hashfed_client.folder import OwnerFolder
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.store.records import Trained
from hashfed_client.store.space import received_space


def file_digest(path: Path) -> str:
    return hashlib.sha256(read_bytes(path)).hexdigest()


def check_encoder_file(folder: OwnerFolder, trained: Trained) -> None:
    """Release 0.1.0 kept no digest, so its files can only be read through."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    file = folder.state / trained.file
    try:
        if file_digest(file) == trained.digest or (not trained.digest and load(file.read_bytes())):
            return
    except (HashfedError, SafetensorError):
        pass
    raise DamageError(
        f"{file} is missing or damaged. Run `hashfed owner retrain`, which keeps added items, removals and "
        "labels, or restore a backup."
    )


def check_state(path: Path) -> None:
    folder = OwnerFolder(path)
    # A restore moves the files next, and an open connection would leave its log among them.
    with closing(Collection(folder)) as collection:
        Ledger(folder)
        for file in (folder.collection_file, folder.ledger_file):
            check_database(file)
        trained = collection.trained()
    try:
        received_space(folder)
    except HashfedError as error:
        raise DamageError(
            f"{folder.space_file} is damaged. Delete it, and the coordinator sends it again."
        ) from error
    if trained and trained.file:
        check_encoder_file(folder, trained)
