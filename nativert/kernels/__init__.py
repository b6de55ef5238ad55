"""Generates the machine code of a step."""
