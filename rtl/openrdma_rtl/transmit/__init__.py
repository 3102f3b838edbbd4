"""From a scheduled packet to a frame."""
