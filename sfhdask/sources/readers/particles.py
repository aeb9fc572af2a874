"""Any table of star particles."""

from pathlib import Path

from sfhdask.sources.ingest.source import Reader, Source
from sfhdask.sources.particles.table import OF_PARTICLES, ParticleOptions, plan_particles
from sfhdask.sources.readers import table
from sfhdask.sources.simulation import simulation_for
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.opening import open_table
from sfhdask.store.scratch import Scratch


def _plan(files: list[Path], options: ParticleOptions, scratch: Scratch) -> Source:
    tables = [open_table(path, options, OF_PARTICLES) for path in files]
    return plan_particles(tables, options, Clock(simulation_for(options)), scratch)


READER = Reader(
    "Star particles in any table, in any order: galaxy_id, birth_time or birth_scale_factor, "
    "birth_mass, and optionally metallicity and mass.",
    ParticleOptions,
    _plan,
    table.READER.pattern,
)
