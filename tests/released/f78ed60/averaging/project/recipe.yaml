name: averaging
data:
  train: bundled://digits/test.mdb
  test: s3://released-averaging/inputs/test
  classes: 10
transform:
  scale: 0.00390625
model:
  builder: mlp
  args:
    units:
    - 4
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
  optimizer:
    name: adam
  learning_rate: 0.01
sync:
  mode: average
  every: 3
