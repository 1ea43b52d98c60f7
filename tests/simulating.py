"""Small federations for the tests of `hashfed simulate`."""

import numpy as np
import yaml

from federating import CLASSES


def write_rows(folder, name, width, rows, seed=0):
    """NAME.npy, and NAME.csv with an id and a class for each row. Classes overlap, so that MAP can vary."""
    centres = 0.7 * np.random.default_rng(width).normal(size=(len(CLASSES), width))
    numbers = np.arange(rows) % len(CLASSES)
    features = centres[numbers] + np.random.default_rng([width, seed]).normal(size=(rows, width))
    np.save(folder / f"{name}.npy", features)
    lines = [f"{CLASSES[number]} é/{row},{CLASSES[number]}" for row, number in enumerate(numbers)]
    (folder / f"{name}.csv").write_text("\n".join(["id,class", *lines]), encoding="utf-8")


def owner(folder, name, modality, width, rows=120, **settings):
    blocks = {}
    for seed, (key, count) in enumerate({"train": rows, "queries": 24}.items()):
        write_rows(folder, f"{name}-{key}", width, count, seed)
        blocks[key] = {"features": {modality: f"{name}-{key}.npy"}, "labels": f"{name}-{key}.csv:class"}
    return {"name": name, "training": {"epochs": 8}} | blocks | settings


def write_federation(folder, *owners, **settings):
    file = folder / "federation.yaml"
    file.write_text(yaml.safe_dump({"classes": CLASSES, "bits": 32, "owners": list(owners)} | settings))
    return file


def paired_owner(folder, **settings):
    """Its rows have a picture and a text, and its queries are also its items."""
    image, text = owner(folder, "image", "image", 8), owner(folder, "text", "text", 6)
    for key in ("train", "queries"):
        image[key]["features"] |= text[key]["features"]
    training = {"epochs": 8, "width": 16}
    return (
        image | {"name": "site", "model": "mhn", "items": image["queries"], "training": training} | settings
    )
