"""Files that are written whole or not at all."""

from sumwise.storage.atomic import at_home, check_writable, replacing

__all__ = ["at_home", "check_writable", "replacing"]
