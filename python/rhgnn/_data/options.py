"""What a user can say about a file."""

import codecs
import dataclasses
from collections.abc import Sequence

Column = str | int

FORMATS = ("npz", "hif", "hgr", "mtx", "lines", "nverts", "table", "parquet")
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords of `rhgnn.read`, checked. None leaves the choice to the reader."""

    format: str | None = None
    merge: bool = True
    edge_column: Column | None = None
    vertex_column: Column | None = None
    weight_column: Column | None = None
    member_separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    id_base: int | None = None
    as_names: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    name_column: Column | None = None
    label_column: Column | None = None
    split_column: Column | None = None
    feature_columns: Sequence[Column] | None = None
    mmap: bool = False

    def __post_init__(self) -> None:
        choices = {"format": FORMATS, "id_base": (0, 1), "decimal": (".", ",")}
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}")
        for name in ("separator", "member_separator"):
            if (given := getattr(self, name)) is not None:
                mark = SEPARATORS.get(given, given)
                if mark not in tuple("\t !#$%&*+,-./:;=@^_|~"):
                    raise ValueError(
                        f"{name} must be one punctuation mark, 'tab' or 'space', not {given!r}"
                    )
                object.__setattr__(self, name, mark)
        if self.header not in (None, True, False):
            raise ValueError(f"header must be True or False, not {self.header!r}")
        if self.skip_rows is not None and self.skip_rows not in range(2**31):
            raise ValueError(f"skip_rows must be a number of lines, not {self.skip_rows!r}")
        if self.as_names and self.id_base is not None:
            raise ValueError("ids cannot both be names and have a base: give only one of the two")
        if isinstance(self.feature_columns, str | int):
            object.__setattr__(self, "feature_columns", [self.feature_columns])
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
                "".encode(self.encoding)  # refuses codecs such as zlib
            except (LookupError, UnicodeError):
                raise ValueError(f"there is no text encoding {self.encoding!r}") from None
