"""The command lines of the systems that trainshed replaces."""
