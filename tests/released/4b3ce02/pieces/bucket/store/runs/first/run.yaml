format: 1
number: 1
created: '2026-12-30T06:11:19+00:00'
workers: 2
recipe:
  name: pieces
  description: ''
  seed: 0
  data:
    format: auto
    encoding: null
    train:
    - s3://released-pieces/inputs/train
    validation: null
    test:
    - s3://released-pieces/inputs/test
    holdout: null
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
    label: null
    features: null
    task: auto
    cache_gib: null
  transform:
    color: auto
    resize:
    - 6
    - 6
    mean: null
    scale: 0.00390625
    crop: null
    mirror: false
  model:
    builder: own:build
    args: {}
    folder: /project/pieces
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
  gate: null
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
code: code/0eabfe98d6d44f00c2f3a572241f3544ac5e24df412e0b113673fb595f57e572.zip
files: {}
encoders: {}
inputs:
  data.train:
  - uri: s3://released-pieces/inputs/train/data.mdb
    size: 20480
    version: '"8965069464c4fa332e5db3bc5333a827"'
  data.test:
  - uri: s3://released-pieces/inputs/test/data.mdb
    size: 12288
    version: '"5fbc1c00c11b59e0bd06657fa623f816"'
inputs_digest: cfbfaa58ef3de95ff8fc6f928e0b6db4ac62e101c020934c6abcd24c2b974b78
data_code: null
fingerprint: c231b5590c0d3629642aef52f99a14b5
resumes: null
