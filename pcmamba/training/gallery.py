"""Moved to `models/gallery.py`."""

from pcmamba.models.gallery import read_gallery

__all__ = ["read_gallery"]
