"""Frames that software sends and answers: ARP, neighbour discovery and endpoint operations."""
