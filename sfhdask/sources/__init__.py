"""Everything that makes a catalogue: the ingest engine, readers, tables and the mock."""
