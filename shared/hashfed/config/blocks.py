"""A block of rows, such as `train` or `items`, and the sources that it reads."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from hashfed.config.loading import Section


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", name):
        raise ValueError(f"{name!r} cannot be a name. Use 1 to 63 of A-Z, a-z, 0-9, '_' and '-'")
    return name


def _listed(value: object) -> object:
    if value is None:
        raise ValueError("is empty. Give it a value")
    return value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, AfterValidator(_checked_name)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Kind = Literal["image", "text", "audio", "video", "features"]


class Source(Section):
    """A file or folder, the part of it to read, and how. The text `file:part` stands for one."""

    file: str = Field(min_length=1)
    part: str | None = None
    columns: Texts = ()
    exclude: Texts = ()
    transpose: bool | None = None
    # How a table is laid out. These hold for every source of the block that names the same file.
    id: str | None = None
    join: Literal["exact", "loose"] | None = None
    header: bool | None = None
    skip: NonNegativeInt | None = None
    separator: Literal[",", ";", "|", "\t", "tab", "space", "none"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    empty_rows: Literal["skip", "keep"] | None = None
    sheet: str | None = None
    quotes: bool | None = None
    footer: NonNegativeInt | None = None
    order: Literal["alphabetical", "numeric"] | None = None
    # Labels.
    label_separator: Literal[";", "|", ",", "space", "none"] | None = None
    ignore: Texts = ()
    uncertain: Literal["present", "absent", "unlabelled"] | None = None
    # Raw media.
    folder: str | None = None
    kind: Kind | None = None
    extractor: str | None = None
    revision: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = {"file": value}
        if not isinstance(value, dict | Source):
            raise ValueError("should be a source, such as features.npy or table.csv:column")
        if isinstance(value, dict) and isinstance(file := value.get("file"), str) and not value.get("part"):
            # A colon may also be in a folder's name, so prefer the one that follows a file's suffix.
            found = re.fullmatch(r"(.+?\.[A-Za-z]\w*):(.+)", file) or re.fullmatch(r"(.+):([^/\\]+)", file)
            if found:
                return {**value, "file": found[1], "part": found[2].strip()}
        return value

    @property
    def is_bare(self) -> bool:
        """Whether nothing in it says that its file is a table."""
        return not (self.part or self.columns or self.exclude or self.separator)

    def __str__(self) -> str:
        return f"{self.file}:{self.part}" if self.part else self.file


def _selection(value: object) -> object:
    if isinstance(value, int):
        raise ValueError(f"write [{value}] for that one row, or 0:{value} for the first {value}")
    if isinstance(value, dict):
        raise ValueError("should be text such as `split == train`, `0:100` or a file's name, or a list")
    return value


class Block(Section):
    features: dict[Name, Annotated[tuple[Source, ...], BeforeValidator(_listed)]] = Field(
        default_factory=dict
    )
    vectors: dict[Name, Source] = Field(default_factory=dict)
    """A pretrained model's vectors, by modality, where they were computed beforehand."""
    labels: Source | None = None
    ids: Source | None = None
    rows: Annotated[str | tuple[NonNegativeInt, ...] | None, BeforeValidator(_selection)] = None
    first_row: Annotated[int, Field(ge=0, le=1)] | None = None
    first_class: Annotated[int, Field(ge=0, le=1)] | None = None
    index_by: Literal["encoder", "labels"] = "encoder"
    fields: dict[Name, Source] = Field(default_factory=dict)
    titles: Source | None = None
    links: Source | None = None
    previews: Source | None = None
    pairs: Source | None = None
    """In a simulation, a query and an item with equal values here are a pair."""

    @property
    def pairs_by_row(self) -> bool:
        """`pairs: row` gives each row its number in its file."""
        return str(self.pairs) == "row"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.features or self.vectors):
            raise ValueError(
                "`features` is missing or empty. Add a modality and its source, as in `image: photos`"
            )
        if not all(self.features.values()):
            raise ValueError("a modality under `features` lists no source. Give it one, or remove it")
        if self.index_by == "labels" and self.labels is None:
            raise ValueError("`index_by: labels` needs `labels`. Add them, or remove `index_by`")
        return self

    def views(self) -> Iterator[tuple[str, str, Source]]:
        """Each source of features, after its key path and its modality."""
        for modality, views in self.features.items():
            for number, view in enumerate(views):
                yield f"features.{modality}" + (f"[{number}]" if len(views) > 1 else ""), modality, view

    def sources(self) -> Iterator[tuple[str, Source]]:
        """Each source with its key path, features first."""
        yield from ((key, view) for key, _, view in self.views())
        yield from ((f"vectors.{modality}", source) for modality, source in self.vectors.items())
        for key in ("ids", "labels", "titles", "links", "previews", "pairs"):
            if (source := getattr(self, key)) and not (key == "pairs" and self.pairs_by_row):
                yield key, source
        yield from ((f"fields.{name}", source) for name, source in self.fields.items())
