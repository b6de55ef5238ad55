"""The front end for ``torch.export``: it reads ``.pt2`` archives, and needs no torch."""

from nativert.frontends.pt2.reader import read

__all__ = ["read"]
