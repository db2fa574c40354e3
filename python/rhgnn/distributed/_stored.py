"""Versioned JSON files, and checks on the files that they list."""

import json
import zlib
from pathlib import Path
from typing import Any

from .._atomic import atomic


def write_json(path: Path, contents: dict[str, Any]) -> None:
    """Replaces the file only once the new one is whole."""
    with atomic(path) as draft:
        draft.write_text(json.dumps(contents), encoding="utf-8")


def read_json(path: Path, key: str, version: int) -> dict[str, Any]:
    """``key`` says what kind of file it is, and holds its format version."""
    try:
        contents = json.loads(path.read_bytes())
        newer = contents[key] > version
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is missing") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or rhgnn did not write it") from error
    if newer:
        raise ValueError(f"{path} has format version {contents[key]}, which needs a newer rhgnn")
    return contents


def check_size(path: Path, expected: int, kind: str) -> None:
    if not path.is_file():
        raise FileNotFoundError(f"the {kind} {path} is missing")
    if (size := path.stat().st_size) != expected:
        fault = "truncated" if size < expected else "damaged"
        raise ValueError(f"the {kind} {path} is {fault}: it has {size:,} bytes, not {expected:,}")


def checksum(*paths: Path) -> int:
    crc = 0
    for path in paths:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 22):
                crc = zlib.crc32(chunk, crc)
    return crc
