description: The default model on a CSV table of 569 breast tumours, to tell benign from malignant. Needs no download.
data:
  train: bundled://breast-cancer/train.csv
  test: bundled://breast-cancer/test.csv
  label: diagnosis
