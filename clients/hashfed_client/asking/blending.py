"""One content query from a file's and some words'."""

from dataclasses import replace
from math import hypot

import numpy as np

from hashfed.detail.query import COSINE_UNIT, QUERY_UNIT, ContentQuery, Scale

# Cosines across kinds vary less than those within one. With this weight, a picture and a sentence about
# different things each decide about half of the best hits. It was chosen on Pascal Sentences' training rows.
_WORDS_WEIGHT = 1.4


def blended(file: ContentQuery, words: ContentQuery) -> ContentQuery:
    """The query by content alone. Its cosines are a weighted sum of the two's, so its scales are too."""
    weight = 1.0 if next(iter(file.scales)) == "text" else _WORDS_WEIGHT
    vector = (file.vector + weight * words.vector) / QUERY_UNIT
    length = float(np.linalg.norm(vector))

    def scale(first: Scale, second: Scale) -> Scale:
        level, room = first.level + weight * second.level, hypot(first.room, weight * second.room)
        return Scale.of(level / length / COSINE_UNIT, room / length / COSINE_UNIT)

    return replace(
        file,
        vector=np.rint(vector / length * QUERY_UNIT).astype(np.int16),
        scales={kind: scale(own, words.scales.get(kind, words.other)) for kind, own in file.scales.items()},
        other=scale(file.other, words.other),
        typical=None,
        class_factor=0,
        class_alone_factor=0,
    )
