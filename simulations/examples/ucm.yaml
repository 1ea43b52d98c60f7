# One owner has aerial JPEGs (Yang and Newsam 2010), and another their captions (Qu et al. 2016).
# Needs the media extra. With `extractor: tfidf`, the captions need no download.
name: ucm
classes: [agricultural, airplane, baseballdiamond, beach, buildings, harbor, intersection,
          mediumresidential, mobilehomepark, overpass, parkinglot, river, runway,
          sparseresidential, storagetanks, tenniscourt]
bits: 64
owners:
  - name: photos
    train: &photos
      features:
        image: ../../data/ucm/items.csv:image
      labels: ../../data/ucm/items.csv:class
      ids: ../../data/ucm/items.csv:id
      rows: split == train
    queries: {<<: *photos, rows: split == query}
    items: {<<: *photos, rows: split == query}
  - name: captions
    train: &captions
      features:
        text: ../../data/ucm/items.csv:caption
      labels: ../../data/ucm/items.csv:class
      ids: ../../data/ucm/items.csv:id
      rows: split == train
    queries: {<<: *captions, rows: split == query}
    items: {<<: *captions, rows: split == query}
