name: script
data:
  train: s3://released-script/inputs/train.parquet
  label: price
  exclude:
  - dear
train:
  script: train.py
  args:
    steps: 6
