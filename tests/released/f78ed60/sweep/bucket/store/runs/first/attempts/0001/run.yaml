format: 1
number: 1
created: '2026-12-27T10:11:27+00:00'
workers: 2
recipe:
  name: sweep
  description: ''
  seed: 0
  data:
    format: auto
    train:
    - s3://released-sweep/inputs/train.parquet
    validation: null
    test:
    - s3://released-sweep/inputs/test.parquet
    holdout: 50.0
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
    label: dear
    features:
    - x
    - y
    - side
    task: auto
    cache_gib: 8.0
  transform:
    color: auto
    resize: null
    mean: null
    scale: 1.0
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
    mode: allreduce
    every: 10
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
  sweep:
    values:
      train.learning_rate:
      - 0.001
      - 0.05
    trials: null
    workers: 1
    metric: loss
    stop_weak_after: null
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
  - uri: s3://released-sweep/inputs/train.parquet
    size: 12536
    version: '"4d403a5b66f3723101115e11ee587c2a"'
  data.test:
  - uri: s3://released-sweep/inputs/test.parquet
    size: 4201
    version: '"b34c4b0f7c33d57c6c0cf2be6fb293dc"'
inputs_digest: 1249581802e0c6a16852eeb3966b282eb884b358651f0e300a35476e48e750f6
fingerprint: 744ba0a687736c588ed3827476171b1a
