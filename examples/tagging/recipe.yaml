name: tagging
description: Finds the slots, such as a city or a song, in what people say to a voice assistant.
data:
  # Snips, by Coucke et al. Each line has a list of `words` and one of `tags`.
  train: train.jsonl
  test: test.jsonl
  # For a pretrained encoder: inputs: {words: {type: text, encoder: "hf://sentence-transformers/all-MiniLM-L6-v2"}}
  label: {tags: {type: tags, of: words}}
train: {epochs: 8}
