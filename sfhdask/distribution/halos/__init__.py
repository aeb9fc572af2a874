"""Halo mass functions and bias, and the weight that they give each bin."""
