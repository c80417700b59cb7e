"""One module for each format. A new format is one more module here, which has:

- `NAME`, for the summary;
- `COLUMNS`, the names by which its header is told from a title, if it can be CSV;
- `recognises(cells)`, which is given the first row. No two formats may claim the same one;
- `reader(source, options)`, which returns a `Reader`.
"""

import pkgutil
from collections.abc import Collection
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from ..reading import Cells, Options, Reader
from ..source import Source


class Format(Protocol):
    NAME: str
    COLUMNS: Collection[str]

    def recognises(self, cells: Cells) -> bool: ...

    def reader(self, source: Source, options: Options) -> Reader: ...


@cache
def every() -> list[Format]:
    return [cast(Format, import_module(f"{__name__}.{module.name}")) for module in pkgutil.iter_modules(__path__)]
