"""Emission lines, and their intensities."""
