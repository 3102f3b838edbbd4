"""What the requester learns from SACKs, ACKs and NACKs."""
