"""Small data sets with a known answer."""

import numpy as np


def blobs(rows=300, columns=12, classes=4, spread=1.0, seed=0):
    """Gaussian classes about centres that do not depend on the seed."""
    centres = np.random.default_rng(99).normal(size=(classes, columns)) * 1.5
    labels = np.arange(rows) % classes
    return centres[labels] + spread * np.random.default_rng(seed).normal(size=(rows, columns)), labels


def accuracy(encoder, features, labels):
    return np.mean(encoder.probabilities(features).argmax(axis=1) == labels)
