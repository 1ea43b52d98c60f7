# The protocol of the DCHN paper (Hu et al.), on Wikipedia's pictures and articles (Rasiwasia et al. 2010):
# a random start, sign codes, Hamming scoring, the published network and loss, and the training rows as items,
# coded by the network. This is DCHN_0; for DCHN_100, add these to `sham`:
#   labels: ../../data/wiki/wikiData.mat:L_tr
#   m: 100
# The published network is large. `--set training.width=512` tries the protocol with a narrow one.
name: dchn
classes: 10
bits: 64
sham:
  start: random
coding: sign
scoring: hamming
owners:
  - name: photos
    recipe: paper
    train: &photos
      features:
        image: ../../data/wiki/wikiData.mat:I_tr
      labels: ../../data/wiki/wikiData.mat:L_tr
    items: *photos
    queries:
      features:
        image: ../../data/wiki/wikiData.mat:I_te
      labels: ../../data/wiki/wikiData.mat:L_te
  - name: articles
    recipe: paper
    train: &articles
      features:
        text: ../../data/wiki/wikiData.mat:T_tr
      labels: ../../data/wiki/wikiData.mat:L_tr
    items: *articles
    queries:
      features:
        text: ../../data/wiki/wikiData.mat:T_te
      labels: ../../data/wiki/wikiData.mat:L_te
