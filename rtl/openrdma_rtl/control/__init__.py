"""Registers, table writes, QP faults and the fence."""
