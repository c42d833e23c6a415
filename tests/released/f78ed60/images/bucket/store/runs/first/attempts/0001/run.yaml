format: 1
number: 1
created: '2026-12-27T10:05:17+00:00'
workers: 2
recipe:
  name: images
  description: ''
  seed: 0
  data:
    format: auto
    train:
    - s3://released-images/inputs/train
    validation: null
    test:
    - s3://released-images/inputs/test
    holdout: 2.0
    order: null
    classes: null
    table:
      columns: {}
      raw_shape: null
    vocab: null
    vocab_size: null
    text:
      unknown: <unk>
      start: null
      end: <eos>
      lowercase: false
      tokenize: false
    csv:
      column: null
      header: true
      delimiter: null
    label: null
    features: null
    task: auto
    cache_gib: 8.0
  transform:
    color: auto
    resize: null
    mean: pixel
    scale: 0.015625
    crop:
    - 5
    - 5
    mirror: true
  model:
    builder: own:build
    args:
      filters: 2
    folder: /project
    files: {}
  train:
    steps: 6
    batch_size: 8
    worker_batch_size: null
    scoring_batch_size: null
    sequence_length: 20
    accumulate: 1
    optimizer:
      name: sgd
      args:
        momentum: 0.9
    learning_rate: 0.01
    lr_schedule:
      kind: constant
      warmup: 0
      gamma: 0.1
      power: 1.0
      every: null
      start: null
      at: null
      horizon: null
      on_rise: null
    weight_decay: 0.0
    clip_norm: null
    precision: float32
    log_every: 1
    validate_every: 3
    validation_batches: null
    patience: null
    init_from: null
    loss: null
    metrics: []
    sampled_softmax: null
    callbacks: []
  sync:
    mode: allreduce
    every: 10
    optimizer_state: local
    outer_rate: 0.7
    outer_momentum: 0.9
    compression: null
    shared_memory: true
  snapshots:
    every_steps: 3
    every_minutes: 5.0
    keep: 3
  recovery:
    restarts: 3
    startup_seconds: 300.0
    stall_seconds: 300.0
  features: null
  sweep: null
  gate:
    metric: loss
    split: test
    threshold: 100.0
    beat_latest: false
  mlflow: null
  schedule:
    cron: null
    assets: []
    target: local
    workers: 2
    store: null
    warm_start: false
  requirements: []
target:
  name: local
  kind: local
  gpus: false
  spark: {}
  emr: null
code: code/2ba5dfa7238d796a6ceef57e8ba98c50088a0dffd1cea984fd2099845b94d3a4.zip
files: {}
inputs:
  data.train:
  - uri: s3://released-images/inputs/train/class0/00000000.png
    size: 182
    version: '"780b9da432035fb3a35ed35617ab40bd"'
  - uri: s3://released-images/inputs/train/class0/00000001.png
    size: 182
    version: '"e29ac873614b1304a972d7388e4cf0a4"'
  - uri: s3://released-images/inputs/train/class0/00000002.png
    size: 182
    version: '"470acaeb556a109075aef95f3a79da6c"'
  - uri: s3://released-images/inputs/train/class0/00000003.png
    size: 182
    version: '"b0a0264fbb8e97aba8a3387dabc75226"'
  - uri: s3://released-images/inputs/train/class0/00000004.png
    size: 182
    version: '"35edd660316786b47d81b13e445ee466"'
  - uri: s3://released-images/inputs/train/class0/00000005.png
    size: 182
    version: '"427e83a031849b7896aede4d423d3d81"'
  - uri: s3://released-images/inputs/train/class1/00000006.png
    size: 182
    version: '"07bff1da2ed33b06a79ee0b036af741b"'
  - uri: s3://released-images/inputs/train/class1/00000007.png
    size: 182
    version: '"44a33b1f886a369dcd24f3fd271392a7"'
  - uri: s3://released-images/inputs/train/class1/00000008.png
    size: 182
    version: '"8dba2bc8616596d7653ed86ca2da1e12"'
  - uri: s3://released-images/inputs/train/class1/00000009.png
    size: 182
    version: '"ba0d7505b45171c28d0b23015697d215"'
  - uri: s3://released-images/inputs/train/class1/00000010.png
    size: 182
    version: '"c33cee2ffc3c57fa2fe7a526f271bef0"'
  - uri: s3://released-images/inputs/train/class1/00000011.png
    size: 182
    version: '"b52a9752c7bbc22dee3b92871cdd89c1"'
  data.test:
  - uri: s3://released-images/inputs/test/class0/00000000.png
    size: 182
    version: '"5bcd08ed364c86d8a1ba6dd545462219"'
  - uri: s3://released-images/inputs/test/class0/00000001.png
    size: 182
    version: '"05aa861e6f3b0ab4ec8d0735f1984cfd"'
  - uri: s3://released-images/inputs/test/class1/00000002.png
    size: 182
    version: '"a979dea68d630b4abc96808457e252a1"'
  - uri: s3://released-images/inputs/test/class1/00000003.png
    size: 182
    version: '"a855fa1479167516b16d89f370a72ea6"'
inputs_digest: 0144d9d3e2eb4afc2c944d679967d882da0ee023678cca3d09417f5da3055bd6
fingerprint: c7181fbd42d7de6d0d0e5537d68d1083
