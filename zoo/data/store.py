"""The folder of data sets: finds a file, downloads it if it is missing, and checks it."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from .files import DataError, File, read_file
from .registry import DATA_SETS, DataSet, checksum

_TIMEOUT_SECONDS = 30


class Store:
    """Gives files by their path in the folder, such as "ptb/ptb.train.txt", and notes each use.

    Attributes
    ----------
    used : for each data set or own file read so far, what `result.json` says of it
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self._given = folder
        self.used: dict[str, dict[str, str | bool]] = {}

    @functools.cached_property
    def folder(self) -> Path:
        """The given one, or else the user's cache."""
        return Path(self._given or _pooch().os_cache("nnkit")).expanduser()

    @property
    def is_published(self) -> bool:
        """Whether all that was read is the published data, to which published figures apply."""
        return all(use["published"] for use in self.used.values())

    def file(self, path: str) -> File:
        """A listed file. One that ends in .gz is decompressed."""
        return self._parts(path)[""]

    def members(self, path: str, *required: str) -> dict[str, File]:
        """The listed members of an archive, by their names without folders."""
        members = self._parts(path)
        for name in required:
            if name not in members:
                raise DataError(f"{self.folder / path}: the archive has no {name}")
        return members

    def own(self, path: str | Path) -> File:
        """A file of the user's, from anywhere, to train on."""
        return self.noted(read_file(path))

    def noted(self, file: File) -> File:
        """Note the use of data that the registry does not list."""
        self.used[file.name] = {"sha256": checksum({"": file}), "published": False}
        return file

    def _parts(self, path: str) -> dict[str, File]:
        key, name = path.split("/", 1)
        data_set, place = DATA_SETS[key], self.folder / path
        if not os.path.exists(place):
            _download(data_set, name, place)
        parts = data_set.unpacked(read_file(place))
        use = self.used.setdefault(
            key, {"credit": data_set.credit, "licence": data_set.licence, "published": True}
        )
        if not _matches(data_set, name, parts):
            use |= {"published": False, f"sha256 of {name}": checksum(parts)}
            print(
                f"note: {place} is not the published file, so no published figure applies. "
                "If it is damaged, delete it and run again.",
                file=sys.stderr,
            )
        return parts


def _pooch() -> Any:
    """Imported late: with the HTTP library that it loads, it takes a tenth of a second."""
    import pooch

    return pooch


def _matches(data_set: DataSet, name: str, parts: dict[str, File]) -> bool:
    return data_set.files[name] in ("", checksum(parts))


def _download(data_set: DataSet, name: str, place: Path) -> None:
    """The file appears at `place` only when it is whole and has the right checksum."""
    url = data_set.source(name)
    remedy = f"Get {url} and save it as {place}, or give the folder that holds it with --data"
    if os.environ.get("NNKIT_OFFLINE"):
        raise DataError(f"{place} is missing, and NNKIT_OFFLINE forbids downloads. {remedy}")
    print(f"downloading {url} (licence: {data_set.licence})", file=sys.stderr)
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place.parent, prefix=".download-") as folder:
            arrived = Path(folder, place.name)
            _pooch().HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, str(arrived), None)
            if not _matches(data_set, name, data_set.unpacked(read_file(arrived))):
                raise DataError
            arrived.replace(place)
    except DataError:
        raise DataError(
            f"{url} does not give the file that the registry lists. Save that one as {place}"
        ) from None
    except OSError as error:  # the errors of requests are among these
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP status {status}" if status else error.strerror or type(error).__name__
        raise DataError(
            f"{place} is missing, and the download failed ({cause}). {remedy}"
        ) from None
