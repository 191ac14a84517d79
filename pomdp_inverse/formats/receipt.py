"""The hidden file that lists what a run wrote, so that the next run can tell our files from the user's."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pomdp_inverse.errors import InputError

FORMAT = 1
NAME = ".pomdp-inverse"


@dataclass(frozen=True)
class Receipt:
    """Each file's SHA-256 as it was written, and the sheets of a workbook."""

    checksums: Mapping[Path, str] = field(default_factory=dict)
    sheets: Sequence[str] = ()

    def vouches_for(self, path: Path) -> bool:
        """Whether `path` still holds what was written there."""
        return path in self.checksums and path.is_file() and checksum(path.read_bytes()) == self.checksums[path]

    def to_bytes(self, path: Path) -> bytes:
        """The receipt as it is stored at `path`. Names count from there, so a folder can be moved."""
        files = {file.relative_to(path.parent).as_posix(): digest for file, digest in self.checksums.items()}
        return json.dumps({"format": FORMAT, "sha256": files, "sheets": list(self.sheets)}, indent=1).encode() + b"\n"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_receipt(path: Path) -> Receipt:
    """The receipt at `path`, or an empty one where there is none. Raises InputError for one that cannot be used."""
    if not path.exists():
        return Receipt()
    damaged = InputError(f"{path}, which lists an earlier run's files, is damaged. Delete it, or choose another name.")
    try:
        document = json.loads(path.read_bytes())
        version = document["format"]
        if version == FORMAT:
            checksums, sheets = {Path(name): text for name, text in document["sha256"].items()}, [*document["sheets"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged from None
    if version != FORMAT:
        raise InputError(
            f"{path} is format {version!r}, and this release reads format {FORMAT}. Upgrade pomdp-inverse."
        )
    if any(name.is_absolute() or ".." in name.parts for name in checksums):
        raise damaged
    return Receipt({path.parent / name: text for name, text in checksums.items()}, sheets)
