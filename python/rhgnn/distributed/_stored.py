"""Versioned JSON files, and checks on the files that they list."""

import json
import os
import uuid
import zlib
from pathlib import Path
from typing import Any


def write_json(path: Path, contents: dict[str, Any]) -> None:
    """Replaces the file only once the new one is whole."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "x", encoding="utf-8") as file:
            json.dump(contents, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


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
