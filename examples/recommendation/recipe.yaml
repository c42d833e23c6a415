name: recommendation
description: Offers each listener the ten artists that they are likeliest to play next.
data:
  # Last.fm's listeners in HetRec 2011, by Cantador et al., for non-commercial use. Each row has a `user` and an `artist`.
  train: train.csv
  test: test.csv
  holdout: 0.02
  label: {artist: {type: item, per: user}}
