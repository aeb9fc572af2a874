"""The CGPD, and what it predicts."""
