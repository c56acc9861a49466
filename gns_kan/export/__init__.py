"""A trained simulator as a file that runs without Python."""

from typing import TYPE_CHECKING

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["export"]

if TYPE_CHECKING:
    from gns_kan.export.writing import export
else:
    __getattr__, __dir__ = lazy_attributes(__name__, {"export": "gns_kan.export.writing"})
