"""An owner's folder: where `owner.yaml` is, and where hashfed keeps its state beside it."""

from pathlib import Path

from hashfed.errors import HashfedError

CONFIG_FILE = "owner.yaml"
STATE_FOLDER = "owner-state"


class OwnerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.state = self.path / STATE_FOLDER
        self.config_file = self.path / CONFIG_FILE
        if not (self.config_file.exists() or self.state.exists()):
            raise HashfedError(
                f"{self.path} has no {CONFIG_FILE}. Give an owner's folder with --dir, "
                "or make one with `hashfed owner init`."
            )
        self.state.mkdir(mode=0o700, exist_ok=True)
        self.run_lock = self.state / "run.lock"
        self.train_lock = self.state / "train.lock"
        self.edit_lock = self.state / "edit.lock"
        """Held while codes are stored, so that none outlives the encoder that made it."""
        self.cache = self.state / "cache"
        self.uploads = self.state / "uploads"
        self.space_file = self.state / "space.safetensors"
        self.space_proof_file = self.state / "space.proof"
        self.limits_file = self.state / "limits.json"
        self.standing_file = self.state / "standing.json"
        self.progress_file = self.state / "progress.json"
        self.collection_file = self.state / "collection.db"
        self.ledger_file = self.state / "ledger.db"
        """A file of its own, so that a long change to the collection never holds up a message."""
