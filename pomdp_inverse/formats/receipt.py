"""The hidden file that lists what a run wrote, so that the next run can tell our files from the user's."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pomdp_inverse.errors import InputError

FORMAT = 1
NAME = ".pomdp-inverse"


@dataclass(frozen=True)
class Receipt:
    """Each file's SHA-256 as it was written.

    A receipt is stored before its files are. So it also lists the `earlier` ones, which a killed run may leave.
    """

    checksums: Mapping[Path, str] = field(default_factory=dict)
    earlier: Mapping[Path, str] = field(default_factory=dict)

    def intact(self) -> dict[Path, str]:
        """The checksums of the files that still hold what was written there."""
        held = {path: checksum(path.read_bytes()) for path in {**self.earlier, **self.checksums} if path.is_file()}
        return {path: text for path, text in held.items() if text in (self.checksums.get(path), self.earlier.get(path))}

    def to_bytes(self, path: Path) -> bytes:
        """The receipt as it is stored at `path`. Names count from there, so a folder can be moved."""

        def by_name(checksums: Mapping[Path, str]) -> dict[str, str]:
            return {file.relative_to(path.parent).as_posix(): text for file, text in checksums.items()}

        document = {"format": FORMAT, "sha256": by_name(self.checksums), "earlier": by_name(self.earlier)}
        return json.dumps(document, indent=1).encode() + b"\n"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_receipt(path: Path) -> Receipt:
    """The receipt at `path`, or an empty one where there is none. Raises InputError for one that cannot be used."""
    if not path.exists():
        return Receipt()
    damaged = InputError(f"{path}, which lists an earlier run's files, is damaged. Delete it, or choose another name.")
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format"]) == FORMAT:
            stored = (document["sha256"], document.get("earlier", {}))
            lists = [{Path(name): text for name, text in checksums.items()} for checksums in stored]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged from None
    if version != FORMAT:
        raise InputError(
            f"{path} is format {version!r}, and this release reads format {FORMAT}. Upgrade pomdp-inverse."
        )
    if any(name.is_absolute() or ".." in name.parts for checksums in lists for name in checksums):
        raise damaged
    return Receipt(*({path.parent / name: text for name, text in checksums.items()} for checksums in lists))
