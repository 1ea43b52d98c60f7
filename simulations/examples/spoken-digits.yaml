# Spoken digits (Jackson et al., CC BY-SA 4.0) find handwritten ones (van Breukelen and Duin). Needs the media
# extra. A recording is named DIGIT_SPEAKER_TAKE.wav, and one speaker is held out.
name: spoken-digits
classes: 10
bits: 64
owners:
  - name: speech
    train: &speech
      features:
        audio: ../../data/fsdd
      labels: ../../data/fsdd:name.0
      rows: name.1 != yweweler
    queries: {<<: *speech, rows: name.1 == yweweler}
    items: {<<: *speech, rows: name.1 == yweweler}
  - name: handwriting
    train: &handwriting
      features:
        image: ../../data/mfeat/mfeat-pix.csv
      labels: ../../data/mfeat/mfeat-pix.csv:-1
      rows: row % 5 != 4
    queries: {<<: *handwriting, rows: row % 5 == 4}
    items: {<<: *handwriting, rows: row % 5 == 4}
