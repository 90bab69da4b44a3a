"""`maskwright extract`: documents in, one table out.

`inputs` lists the items, `extractor` gets a record for each, and `journal` keeps the records. Then `rows`, `writers`
and `report` make the outputs from the journal alone.
"""

from maskwright.cli.extract.command import extract

__all__ = ["extract"]
