"""Word and Excel files are zip archives. The same tables should give the same bytes."""

import io
import re
from collections.abc import Callable
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

_PROPERTIES = "docProps/core.xml"
_DATE = re.compile(rb"<dcterms:(created|modified)\b.*?</dcterms:\1>")


def undated(save: Callable[[io.BytesIO], object]) -> bytes:
    """What `save` writes, without the dates of the document and of the archive's members."""
    saved, content = io.BytesIO(), io.BytesIO()
    save(saved)
    with ZipFile(saved) as source, ZipFile(content, "w") as target:
        for name in source.namelist():
            member, part = ZipInfo(name), source.read(name)
            member.create_system = 0  # by default, the system that this runs on
            part = _DATE.sub(b"", part) if name == _PROPERTIES else part
            target.writestr(member, part, ZIP_DEFLATED)
    return content.getvalue()
