"""The map and the reduction, and the partial results that merge. All graphs are built here."""
