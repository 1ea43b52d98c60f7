# Wikipedia's pictures and articles (Rasiwasia et al. 2010). The training rows are the items.
name: wiki
classes: 10
bits: 64
owners:
  - name: photos
    train:
      features:
        image: ../../data/wiki/wikiData.mat:I_tr
      labels: ../../data/wiki/wikiData.mat:L_tr
    queries:
      features:
        image: ../../data/wiki/wikiData.mat:I_te
      labels: ../../data/wiki/wikiData.mat:L_te
  - name: articles
    train:
      features:
        text: ../../data/wiki/wikiData.mat:T_tr
      labels: ../../data/wiki/wikiData.mat:L_tr
    queries:
      features:
        text: ../../data/wiki/wikiData.mat:T_te
      labels: ../../data/wiki/wikiData.mat:L_te
