format: 1
number: 1
created: '2026-12-30T06:09:22+00:00'
workers: 2
recipe:
  name: photographs
  description: ''
  seed: 0
  data:
    format: auto
    encoding: null
    train:
    - s3://released-photographs/inputs/train
    validation: null
    test:
    - s3://released-photographs/inputs/test
    holdout: 0.25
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
    inputs:
      image:
        type: image
        size: 8
        augment:
        - resized_crop
        - flip
    exclude: null
    id: null
    weight: null
    label: null
    features: null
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
    builder: null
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
    learning_rate: 0.001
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
code: null
files: {}
encoders: {}
inputs:
  data.train:
  - uri: s3://released-photographs/inputs/train/class0/000.png
    size: 4540
    version: '"10b7fbd26f23f0f06b42bf3ad29ef189"'
  - uri: s3://released-photographs/inputs/train/class0/002.jpg
    size: 1161
    version: '"ed230039b8463ef4cf88e5aa75cd3e19"'
  - uri: s3://released-photographs/inputs/train/class0/004.jpg
    size: 1404
    version: '"0d736ac7081f9b99bb4d7b05c286607b"'
  - uri: s3://released-photographs/inputs/train/class0/006.jpg
    size: 1073
    version: '"e667c2b3873187d0a636476fde6e06d5"'
  - uri: s3://released-photographs/inputs/train/class0/008.jpg
    size: 1289
    version: '"f61b9feed5813e3ca858ec0f9dbf6dbc"'
  - uri: s3://released-photographs/inputs/train/class0/010.png
    size: 3533
    version: '"1b6abab32690752324e3f76b3811912c"'
  - uri: s3://released-photographs/inputs/train/class1/001.jpg
    size: 1136
    version: '"7018293310a19cdf3547a6c247bacaff"'
  - uri: s3://released-photographs/inputs/train/class1/003.jpg
    size: 1165
    version: '"b0656c0b242291c292f918eb9f1172ad"'
  - uri: s3://released-photographs/inputs/train/class1/005.png
    size: 3998
    version: '"12b72e79848fcf7b39abc93bf5513d72"'
  - uri: s3://released-photographs/inputs/train/class1/007.jpg
    size: 1112
    version: '"d0a6ea974e3ca62c3d9024ea9dd1f728"'
  - uri: s3://released-photographs/inputs/train/class1/009.jpg
    size: 1295
    version: '"167ae45040f501757f8a0e1db14adda1"'
  - uri: s3://released-photographs/inputs/train/class1/011.jpg
    size: 1051
    version: '"7c245ea50b4bae01d64162a7d40ada00"'
  data.test:
  - uri: s3://released-photographs/inputs/test/class0/000.jpg
    size: 1234
    version: '"2b207dd2a3c3b30863e9256c49f77f1f"'
  - uri: s3://released-photographs/inputs/test/class0/002.jpg
    size: 1252
    version: '"0f169c2bb02280fb98cb379d07234ad0"'
  - uri: s3://released-photographs/inputs/test/class1/001.jpg
    size: 1276
    version: '"cbe437bc0959e10a2500d99bea75c6d8"'
  - uri: s3://released-photographs/inputs/test/class1/003.png
    size: 3093
    version: '"6bca568a3037dd9dacd529d52f17b1bc"'
inputs_digest: b11e2f5694e14c0d0ceb7c0726778146cdf49b4e0b763c9ff01f3788c45b1be7
data_code: null
fingerprint: 24a7dd7ee246f5d27a601ef19032abbe
resumes: null
