"""Full histories from star particles: each galaxy's birth masses, binned by birth time."""
