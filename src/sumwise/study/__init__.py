"""Compares training objectives on images, over several seeds, and writes a report."""

from sumwise.study.conduct import conduct
from sumwise.study.settings import Study, read_study, shipped

__all__ = ["Study", "conduct", "read_study", "shipped"]
