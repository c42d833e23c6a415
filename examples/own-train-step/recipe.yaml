name: vae
description: A variational autoencoder of handwritten digits, with its own train_step and test_step.
data:
  train: bundled://digits/train.mdb
  test: bundled://digits/test.mdb
  holdout: 0.1
transform:
  scale: 0.00390625
model:
  builder: vae:build
train:
  epochs: 40
