"""Files that are written whole or not at all."""

from sumwise.storage.atomic import check_writable, replacing

__all__ = ["check_writable", "replacing"]
