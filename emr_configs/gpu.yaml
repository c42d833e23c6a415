# On-demand nodes with one A10G or L4 each, whichever can be had. docs/emr.md describes every key.
gpus: true
emr:
  release: emr-7.14.0
  instance_types: [g5.2xlarge, g6.2xlarge]
