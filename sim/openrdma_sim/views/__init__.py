"""What shows a run: its waveform, its captures and its report."""
