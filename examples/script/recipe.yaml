name: script
description: A stock MultiWorkerMirroredStrategy script, which knows nothing of trainshed but two folders.
train:
  script: train.py
  args: {steps: 300, save-every: 50}
gate: {metric: accuracy, threshold: 0.9}
