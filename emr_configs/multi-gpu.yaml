# On-demand nodes with four GPUs each. Give --workers a multiple of four. CPU nodes prepare the data.
gpus: true
emr:
  release: emr-7.14.0
  instance_types: [g5.12xlarge, g6.12xlarge]
  prepare: {instance_types: m5.2xlarge, nodes: 2}
