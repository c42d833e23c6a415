# Spot workers beside an on-demand primary and driver. Several types make it likelier that one can be had.
gpus: true
emr:
  release: emr-7.14.0
  instance_types: [g5.2xlarge, g6.2xlarge, g5.4xlarge, g6.4xlarge]
  spot:
    wait_minutes: 15
    then: on-demand
  limits:
    replacements: 4
