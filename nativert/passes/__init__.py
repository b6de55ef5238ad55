"""Rewrites and analyses that take a traced graph to a schedule of kernels."""
