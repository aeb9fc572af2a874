"""One module for each native format."""
