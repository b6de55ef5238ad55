"""Readers that turn a model into a Python function over symbolic arrays."""
