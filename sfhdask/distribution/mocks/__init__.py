"""Mock galaxies, drawn from a model onto halos."""
