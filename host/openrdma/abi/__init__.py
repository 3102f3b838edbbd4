"""Everything that hardware and software must agree on, each declared once."""

VERSION = 1
