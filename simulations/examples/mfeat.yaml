# Six descriptors of handwritten digits (van Breukelen and Duin), one for each owner. Every fifth row is held
# out, as queries and as items. A file's last column is its label, and so is left out of its features.
name: mfeat
classes: 10
bits: 64
owners:
  - name: fou
    train: &fou
      features:
        fou: ../../data/mfeat/mfeat-fou.csv
      labels: ../../data/mfeat/mfeat-fou.csv:-1
      rows: row % 5 != 4
    queries: {<<: *fou, rows: row % 5 == 4}
    items: {<<: *fou, rows: row % 5 == 4}
  - name: fac
    train: &fac
      features:
        fac: ../../data/mfeat/mfeat-fac.csv
      labels: ../../data/mfeat/mfeat-fac.csv:-1
      rows: row % 5 != 4
    queries: {<<: *fac, rows: row % 5 == 4}
    items: {<<: *fac, rows: row % 5 == 4}
  - name: kar
    train: &kar
      features:
        kar: ../../data/mfeat/mfeat-kar.csv
      labels: ../../data/mfeat/mfeat-kar.csv:-1
      rows: row % 5 != 4
    queries: {<<: *kar, rows: row % 5 == 4}
    items: {<<: *kar, rows: row % 5 == 4}
  - name: pix
    train: &pix
      features:
        pix: ../../data/mfeat/mfeat-pix.csv
      labels: ../../data/mfeat/mfeat-pix.csv:-1
      rows: row % 5 != 4
    queries: {<<: *pix, rows: row % 5 == 4}
    items: {<<: *pix, rows: row % 5 == 4}
  - name: zer
    train: &zer
      features:
        zer: ../../data/mfeat/mfeat-zer.csv
      labels: ../../data/mfeat/mfeat-zer.csv:-1
      rows: row % 5 != 4
    queries: {<<: *zer, rows: row % 5 == 4}
    items: {<<: *zer, rows: row % 5 == 4}
  - name: mor
    train: &mor
      features:
        mor: ../../data/mfeat/mfeat-mor.csv
      labels: ../../data/mfeat/mfeat-mor.csv:-1
      rows: row % 5 != 4
    queries: {<<: *mor, rows: row % 5 == 4}
    items: {<<: *mor, rows: row % 5 == 4}
