format: 1
number: 1
created: '2026-12-30T06:10:56+00:00'
workers: 2
recipe:
  name: promoted
  description: ''
  seed: 0
  data:
    format: auto
    encoding: null
    train:
    - s3://released-promoted/inputs/train.parquet
    validation: null
    test:
    - s3://released-promoted/inputs/test.parquet
    holdout: 0.2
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
      quoted: null
      names: null
      missing: []
      decimal: null
      dates: null
    prepare: null
    inputs: null
    exclude: null
    id: null
    weight: null
    label: price
    features:
    - x
    - y
    - side
    task: auto
    cache_gib: null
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
    from_logits: null
  train:
    steps: 6
    epochs: null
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
    jit: auto
    embedding_update: all
    log_every: 1
    validate_every: 3
    validation_batches: null
    patience: null
    monitor: loss
    init_from: null
    loss: null
    class_weight: null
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
    allow_changed_code: false
  features: null
  sweep: null
  gate:
    metric: loss
    split: test
    threshold: 0.0
    beat_latest: false
    beat_baseline: false
    mode: null
  mlflow: null
  export:
    onnx: false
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
encoders: {}
inputs:
  data.train:
  - uri: s3://released-promoted/inputs/train.parquet
    size: 12536
    version: '"4d403a5b66f3723101115e11ee587c2a"'
  data.test:
  - uri: s3://released-promoted/inputs/test.parquet
    size: 4201
    version: '"b34c4b0f7c33d57c6c0cf2be6fb293dc"'
inputs_digest: d2839c454be68159ff5ab7005734b5dcaecc3dac273f60b8132b9aa6bb7b9de1
data_code: null
fingerprint: 18ead97b676d6c5a1158c914ea9702dc
resumes: null
