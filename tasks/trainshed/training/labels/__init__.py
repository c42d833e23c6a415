"""The heads: for each kind of label, its loss, its metrics and the columns of its prediction."""
