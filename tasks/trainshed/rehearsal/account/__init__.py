"""The fake AWS account: what the account template would have made, and who may do what in it."""
