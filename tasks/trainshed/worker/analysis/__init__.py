"""What the first worker of the evaluate stage finds on a sample of the rows, beyond the scores."""
