"""From a doorbell store to a packet that may be sent."""
