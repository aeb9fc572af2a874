"""Statistics in bins and trends at fixed mass, each with its uncertainty."""
