from dataclasses import replace

import numpy as np
import pytest

from hashfed import HashfedError
from hashfed.detail.quantizer import Quantizer, centres_of, scales_of
from hashfed.detail.query import SCORE_UNIT, ContentQuery, Scale, content_scores
from hashfed.detail.reference import Reference, covers_classes
from hashfed.detail.verdicts import chance_score, judge, least_score

SUBJECTS = np.arange(400) % 20


def model(shared=0.0):
    """Paired texts and pictures with a gap between them, and texts about something else."""
    rng = np.random.default_rng(0)

    def noise(rows):
        return rng.standard_normal((rows, 512)) / 512**0.5

    text, image, both = np.linalg.qr(noise(3).T)[0].T
    meaning = 0.6 * noise(20)[SUBJECTS] + 0.8 * noise(400)
    texts = text + shared * both + np.vstack([meaning, noise(20)])
    return texts[:400], image + shared * both + 0.6 * meaning + 0.8 * noise(400), texts[400:]


def scores(reference, asked, items, kind):
    quantizer = Quantizer.fit(items, "m", kind)
    queries = [ContentQuery.from_bytes(reference.query(row, "text").to_bytes()) for row in asked]
    return content_scores(queries, quantizer, quantizer.encode(items)) / SCORE_UNIT


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_scores_are_exactly_those_of_whole_number_arithmetic(bits):
    vectors = np.random.default_rng(0).standard_normal((5, 4096))
    quantizer = Quantizer.fit(vectors, "m", "text", bits)
    codes, query = quantizer.encode(vectors), Reference.fit("m", {}).query(vectors[0], "text")
    items = quantizer.points(codes).astype(np.int64) * scales_of(codes)[:, None]
    items += quantizer.centres.astype(np.int64)[centres_of(codes)] * 256
    expected = query.scale_for(quantizer).scores(items @ query.vector.astype(np.int64))
    assert content_scores([query, query], quantizer, codes)[1].tolist() == expected.tolist()


@pytest.mark.parametrize("shared", [0, 0.8])
@pytest.mark.parametrize("kinds", [["text"], ["text", "image"]])
def test_wherever_a_model_puts_its_kinds_real_matches_beat_chance_and_most_others_do_not(shared, kinds):
    texts, images, absent = model(shared)
    samples = {"text": texts, "image": images}
    reference = Reference.fit("m", {kind: samples[kind] for kind in kinds}, kinds)
    for kind, items in samples.items():
        found = scores(reference, texts[:50], items, kind)
        assert (found.diagonal() > chance_score(400)).all()
        assert abs(np.median(found)) < 0.15
        assert (scores(reference, absent, items, kind).max(axis=1) < chance_score(400)).mean() >= 0.7


@pytest.mark.parametrize("asker", ["general", "specialist", "empty"])
@pytest.mark.parametrize("owned", [slice(0, None, 20), slice(1)], ids=["specialist", "one item"])
def test_a_specialist_neither_loses_for_its_subject_nor_wins_for_another(asker, owned):
    texts, images, _ = model()
    samples = {"general": {"text": texts}, "specialist": {"text": texts[::20]}, "empty": {}}[asker]
    reference = Reference.fit("m", samples, ["text"] if asker == "general" else [])
    own, pooled = (scores(reference, texts[:20], items, "image") for items in (images[owned], images))
    assert own[0, 0] > pooled[0, 1:].max()
    assert (own[1:].max(axis=1) < pooled.diagonal()[1:]).all()
    assert np.abs(own - pooled[:, owned]).mean() < 0.06


@pytest.mark.parametrize("general", [["text"], []])
def test_one_kind_under_another_name_is_scored_alike(general):
    texts, _, _ = model()
    reference = Reference.fit("m", {"text": texts}, general)
    named, renamed = (scores(reference, texts[:9], texts, kind) for kind in ("text", "abstract"))
    assert np.abs(named - renamed).max() < 0.1


def test_a_picture_finds_its_text_for_an_asker_that_has_no_pictures():
    texts, images, _ = model()
    quantizer, reference = Quantizer.fit(texts, "m", "text"), Reference.fit("m", {"text": texts}, ["text"])
    (found,) = content_scores([reference.query(images[7], "image")], quantizer, quantizer.encode(texts))
    assert found.argmax() == 7
    assert np.median(found) < chance_score(400) * SCORE_UNIT < found[7]


def test_only_rows_of_many_classes_count_as_general():
    labels = np.eye(20)[SUBJECTS]
    assert covers_classes(labels[:15])
    assert not covers_classes(labels[SUBJECTS < 5])
    assert not covers_classes(labels[:0])


def test_codes_of_another_model_are_never_compared():
    query = Reference.fit("m", {}).query(np.ones(64), "text")
    for name, dimension in (("other", 64), ("m", 63)):
        quantizer = Quantizer.fit(np.ones(dimension), name, "text")
        assert not query.compares_with(quantizer)
        with pytest.raises(HashfedError, match="different models"):
            content_scores([query], quantizer, quantizer.encode(np.ones(dimension)))


def test_a_stored_reference_makes_the_same_queries():
    texts, images, _ = model()
    for samples in ({}, {"text": texts, "image": images[:1]}):
        reference = Reference.fit("m", samples, ["text"])
        copy = Reference.from_bytes(reference.to_bytes())
        assert copy.query(texts[0], "text").to_bytes() == reference.query(texts[0], "text").to_bytes()


@pytest.mark.parametrize("rows", [np.ones((9, 2)), [[1, 0], [-1, 0]], [[1, 0], [1, 0.3]] * 50])
@pytest.mark.parametrize("general", [["a", "b"], []])
def test_a_degenerate_sample_still_makes_a_valid_query(rows, general):
    reference = Reference.fit("m", {"a": rows, "b": -np.array(rows)}, general)
    for kind in "abc":
        content = reference.query([-1, -1], kind).to_bytes()
        assert ContentQuery.from_bytes(content).to_bytes() == content


def test_a_damaged_query_is_refused():
    query = Reference.fit("m", {"text": np.eye(64)}, ["text"]).query(np.ones(64), "text")
    changes = [
        {"vector": query.vector * 2},
        {"vector": query.vector * 0},
        {"typical": query.vector * 2},
        {"other": Scale(0, 0)},
        {"other": Scale(2**40, 1)},
        {"scales": {}},
        {"within": 2**40},
        {"class_factor": -1},
        {"dimension": 128},
    ]
    cut = [query.to_bytes()[:size] for size in range(len(query.to_bytes()) - len("text") + 1)]
    for content in [*cut, *(replace(query, **change).to_bytes() for change in changes)]:
        with pytest.raises(HashfedError, match="damaged"):
            ContentQuery.from_bytes(content)
    with pytest.raises(HashfedError, match="Upgrade hashfed"):
        ContentQuery.from_bytes(b"\2" + query.to_bytes()[1:])


def test_classes_lift_a_hit_by_a_limited_amount_and_keep_their_own_order():
    content = Reference.fit("m", {}).query(np.ones(64), "text")
    assert content.class_terms([5]).tolist() == [0]
    for scale in (2**-6, 2**-20, 2**-60):
        both = ContentQuery.from_bytes(content.with_classes(scale).to_bytes())
        assert (np.diff(both.class_alone_scores(np.arange(-3, 4))) > 0).all()
    assert content.with_classes(1 / 64).class_terms([0, 16, 32, 64]) / SCORE_UNIT == pytest.approx(
        [0, 0.09, 0.18, 0.18]
    )


@pytest.mark.parametrize(
    ("content", "class_score", "items", "matched", "weak"),
    [
        (0.6, 0.9, 1000, "both", False),
        (0.6, 0.1, 1000, "content", False),
        (0.6, 0.1, 10**6, "content", True),
        (0.4, 0.9, 1, "class", True),
        (0.4, 0.1, 1, "content", True),
        (None, 0.9, 1000, "class", False),
        (None, 0.1, 1000, "class", True),
    ],
)
def test_a_hit_says_what_it_matched_by_and_whether_weakly(content, class_score, items, matched, weak):
    query = Reference.fit("m", {}).query(np.ones(64), "text").with_classes(1 / 64)
    verdict = judge(query, SCORE_UNIT // 4, content and least_score(content), items, class_score, 20**-0.5)
    assert verdict == (0.25, matched, weak)


def test_min_score_keeps_exactly_the_hits_that_show_that_score():
    assert (least_score(0.3) - 1) / SCORE_UNIT < 0.3 <= least_score(0.3) / SCORE_UNIT
    assert least_score(float("inf")) < 2**63
    with pytest.raises(HashfedError, match="number"):
        least_score(float("nan"))
