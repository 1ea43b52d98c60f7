from types import SimpleNamespace

import pytest

from hashfed import HashfedError
from hashfed_client.page.query_kinds import modality_of_file
from hashfed_client.page.unversioned import why_not
from hashfed_client.store.records import Trained


def trained(**kinds):
    return Trained(
        file="encoder",
        space="",
        inputs="",
        report={},
        widths={name: (4,) * len(views) for name, views in kinds.items()},
        extractors={name: [{"kind": kind} for kind in views] for name, views in kinds.items()},
    )


@pytest.mark.parametrize(
    ("encoder", "refused"),
    [
        (None, {"text", "file"}),
        (trained(photo=["image"]), {"text"}),
        (trained(photo=["features"], caption=["text", "text"]), set()),
        (trained(article=["text", "features"]), {"text", "file"}),
    ],
)
def test_only_what_the_encoder_reads_is_offered(encoder, refused):
    status = SimpleNamespace(items={"photo": 1}, revision=1, state="ready")
    assert set(why_not(status, encoder, None)) == refused


def test_a_file_goes_to_the_modality_that_reads_its_kind():
    encoder = trained(photo=["image"], sound=["features"], video=["features", "features"])
    assert modality_of_file(encoder, "a.JPG", None) == "photo"
    assert modality_of_file(encoder, "a.npy", "video") == "video"
    with pytest.raises(HashfedError, match="could be sound or video"):
        modality_of_file(encoder, "a.npy", None)


@pytest.mark.parametrize(
    ("name", "modality"), [("paths.csv", "photo"), ("links.h5", "sound"), ("a.mat", None)]
)
def test_a_file_that_could_name_other_files_is_refused(name, modality):
    with pytest.raises(HashfedError, match="cannot read"):
        modality_of_file(trained(photo=["image"], sound=["features"]), name, modality)
