"""From a frame to placed data, a flag and an acknowledgement."""
