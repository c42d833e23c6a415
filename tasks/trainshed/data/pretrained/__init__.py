"""The files of pretrained encoders: what they say, and how they get into the store."""
