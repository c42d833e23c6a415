"""Prepares running text for a language model: sentences, the vocabulary and token ids."""
