format: 1
number: 1
created: '2026-12-27T10:11:24+00:00'
workers: 2
recipe:
  name: averaging
  description: ''
  seed: 0
  data:
    format: auto
    train:
    - bundled://digits/test.mdb
    validation: null
    test:
    - s3://released-averaging/inputs/test
    holdout: null
    order: null
    classes: 10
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
    mean: null
    scale: 0.00390625
    crop: null
    mirror: false
  model:
    builder: mlp
    args:
      units:
      - 4
    folder: null
    files: {}
  train:
    steps: 6
    batch_size: 8
    worker_batch_size: null
    scoring_batch_size: null
    sequence_length: 20
    accumulate: 1
    optimizer:
      name: adam
      args: {}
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
    mode: average
    every: 3
    optimizer_state: local
    outer_rate: 0.7
    outer_momentum: 0.9
    compression: null
    shared_memory: true
  snapshots:
    every_steps: null
    every_minutes: 5.0
    keep: 3
  recovery:
    restarts: 3
    startup_seconds: 300.0
    stall_seconds: 300.0
  features: null
  sweep: null
  gate: null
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
code: null
files: {}
inputs:
  data.train:
  - uri: bundled://digits/test.mdb
    size: 0
    version: '1'
  data.test:
  - uri: s3://released-averaging/inputs/test/data.mdb
    size: 12288
    version: '"8b5b61672747d3dba63719d1cc010376"'
inputs_digest: d56233f23fc2b1e38a720442f05d079f785fb76679f001e1050730bf2bc03892
fingerprint: afb9b71b0a9794dc46e36f1a8721bab4
