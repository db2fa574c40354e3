"""A file's bytes, unpacked, and its text as UTF-8."""

import codecs
import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import IO

from . import limits
from .errors import FileError, FilePath, option, warn

_CHUNK = 1 << 24  # Ctrl-C is noticed between chunks
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOK = "a workbook or a zip archive. Save the sheet as CSV, or unpack the archive"
_NOT_TEXT = {
    b"PK\x03\x04": _WORKBOOK,
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\x80\x04\x95": "a pickle, which is not loaded. Hypergraph.load opens a saved hypergraph",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}


def suffix_of(path: FilePath) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


class Source:
    """A file to read once. It may be gzipped, or a pipe."""

    def __init__(self, path: FilePath) -> None:
        self.path, self.suffix = path, suffix_of(path)
        self._contents: bytearray | None = None
        with open(path, "rb") as file:
            self.head = file.read(4096)
            if not file.seekable():
                self._contents = self._drain(file, self.head)
        if self.head.startswith(b"\x1f\x8b"):
            try:
                with self.open() as packed, gzip.open(packed) as unpacked:
                    self._contents = self._drain(unpacked)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise self.error(f"is a damaged gzip file: {error}") from None
            self.head = bytes(self._contents[:4096])

    @property
    def on_disk(self) -> bool:
        return self._contents is None

    def open(self) -> IO[bytes]:
        return open(self.path, "rb") if self._contents is None else io.BytesIO(self._contents)

    def error(self, cause: str, line: int | None = None) -> FileError:
        return FileError(self.path, cause, line)

    def warn(self, cause: str, line: int | None = None) -> None:
        warn(self.path, cause, line)

    def _drain(self, file: IO[bytes] | gzip.GzipFile, head: bytes = b"") -> bytearray:
        contents = bytearray(head)
        while chunk := file.read(1 << 18):
            contents += chunk
            self._check_size(len(contents))
        return contents

    def _whole(self) -> bytearray:
        with self.open() as file:
            self._check_size(os.fstat(file.fileno()).st_size)
            return self._drain(file)

    def _check_size(self, size: int) -> None:
        if size > (limit := limits.memory() // 8):
            raise self.error(f"holds over {limit:,} bytes, the limit of an eighth of memory")

    def text(self, encoding: str | None) -> bytearray:
        """Takes the contents as valid UTF-8. `encoding` is that of a file which is not Unicode."""
        for magic, what in _NOT_TEXT.items():
            if self.head.startswith(magic):
                raise self.error(f"is {what}")
        raw, self._contents = self._contents, None
        if raw is None:
            raw = self._whole()
        if wide := _wide_encoding(self.head):
            raw = self._recode(raw, wide)
        elif (bad := _first_invalid(raw)) is not None or (encoding and b"\0" in raw):
            raw = self._recode(raw, encoding or self._western(raw, bad or 0))
        if raw.startswith(codecs.BOM_UTF8):
            del raw[:3]
        if (at := raw.find(b"\0")) >= 0:
            raise self.error("has a NUL byte: it is damaged, or is not text", line_at(raw, at))
        _unfence(raw)
        return raw

    def _western(self, raw: bytearray, bad: int) -> str:
        """Excel's plain CSV is in the system's code page. Accents, unlike scripts, come singly."""
        near, line = raw[max(bad - 2**16, 0) : bad + 2**16], line_at(raw, bad)
        if b"\0" in near:
            raise self.error("is not a text file, or is damaged", line)
        other = rb"[\x80-\xff]{3}|[\xc2-\xef][\x80-\xbf]|[\x81\x8d\x8f\x90\x9d]"
        if re.search(other, near) or not re.search(rb"[a-zA-Z][\x80-\xff]|[\x80-\xff][a-z]", near):
            raise self.error(f"is not UTF-8. Name its encoding with {option('encoding')}", line)
        self.warn(f"is not UTF-8, and is read as Windows-1252. See {option('encoding')}", line)
        return "cp1252"

    def _recode(self, raw: bytearray, encoding: str) -> bytearray:
        decoder, text = codecs.getincrementaldecoder(encoding)(), bytearray()
        for at in range(0, len(raw), _CHUNK):
            try:
                text += decoder.decode(raw[at : at + _CHUNK], at + _CHUNK >= len(raw)).encode()
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    text += error.object[: error.start].decode(error.encoding, "ignore").encode()
                cause = f"is not valid {encoding}: it is damaged, or needs {option('encoding')}"
                raise self.error(cause, line_at(text, len(text))) from None
        return text


def line_at(text: bytearray, at: int) -> int:
    return 1 + text.count(b"\n", 0, at) + text.count(b"\r", 0, at) - text.count(b"\r\n", 0, at)


def blank(text: bytearray, begin: int, end: int) -> None:
    """Wipes part of a line, so that the lines keep their numbers."""
    text[begin:end] = b" " * (end - begin)


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _first_invalid(raw: bytearray) -> int | None:
    at = len(raw) if raw.isascii() else 0
    while at < len(raw):
        try:
            at += codecs.utf_8_decode(raw[at : at + _CHUNK], None, at + _CHUNK >= len(raw))[1]
        except UnicodeDecodeError as error:
            return at + error.start
    return None


def _unfence(text: bytearray) -> None:
    """Drops the code fence of a file that was pasted from Markdown."""
    opening, closing = re.match(rb"\s*(```\w*)", text[:256]), text.rfind(b"```", -256)
    if opening and closing >= opening.end() and not text[closing + 3 :].strip():
        blank(text, *opening.span(1))
        blank(text, closing, closing + 3)
