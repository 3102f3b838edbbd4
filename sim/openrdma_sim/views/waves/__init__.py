"""Makes waveforms readable: a GTKWave layout for each run, and the story of one put."""
