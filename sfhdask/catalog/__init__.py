"""What a catalogue is: its schema, description, time steps and samples."""
