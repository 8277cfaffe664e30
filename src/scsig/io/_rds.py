"""Read an R data frame with millions of rows.

rdata parses the format, but makes several Python objects of every string and factor value. Here long vectors of
either kind become categoricals directly.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import rdata
from rdata.parser import DEFAULT_ALTREP_MAP, RObject, RObjectType
from rdata.parser._parser import parse_r_object_info
from rdata.parser._xdr import ParserXDR

from .._arrays import Ints
from .._core.tables import join_categoricals
from .._parallel import blocks, kernel

_XDR_MARK = b"X\n"
_PLAIN_STRINGS = (16).to_bytes(4, "big")  # The flags of a character vector without attributes.
_LONG_VECTOR = 20_000
_STRINGS_PER_BLOCK = 1_000_000
_LATIN1_FLAG = 0x40  # In the third byte of a string's flags.


def parse_data_frame(data: bytes) -> pd.DataFrame:
    """Return the data frame or tibble in an uncompressed RDS file."""
    if not data.startswith(_XDR_MARK):
        raise ValueError("This is not an RDS file as `saveRDS` writes it by default.")
    constructors = {**rdata.conversion.DEFAULT_CLASS_MAP, "factor": _factor, "ordered": _factor}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Missing constructor for R class")  # A tibble is a data frame.
            table = rdata.conversion.convert(_Parser(data).parse_all(), constructors, default_encoding="utf-8")
    except (IndexError, NotImplementedError) as error:
        raise ValueError(f"The RDS file is cut short, or holds more than a plain data frame ({error}).") from error
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"The RDS file holds a {type(table).__name__}, and not a data frame.")
    return table


def _factor(codes: Any, attributes: Mapping[str, Any]) -> pd.Categorical:
    return pd.Categorical(attributes["levels"]).take(np.ma.filled(codes, 0) - 1, allow_fill=True)


class _Parser(ParserXDR):
    def __init__(self, data: bytes) -> None:
        super().__init__(data, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP)  # type: ignore[arg-type]
        self.file.seek(len(_XDR_MARK))
        self.data = data

    def parse_R_object(self, *args: Any, **kwargs: Any) -> RObject:
        start = self.file.tell()
        length = int.from_bytes(self.data[start + 4 : start + 8], "big")
        if self.data[start : start + 4] != _PLAIN_STRINGS or length < _LONG_VECTOR:
            return super().parse_R_object(*args, **kwargs)
        position, parts = start + 8, []
        for block in blocks(length, _STRINGS_PER_BLOCK):
            hashes, offsets = np.empty((2, block.stop - block.start), dtype=np.int64)
            position = _hash_strings(np.frombuffer(self.data, np.uint8), position, hashes, offsets)
            if position < 0:
                raise IndexError("a column ends early")
            codes, distinct = pd.factorize(hashes)
            example = np.empty(len(distinct), dtype=np.int64)
            example[codes] = offsets
            parts.append(pd.Categorical(pd.array(list(map(self._string_at, example.tolist())), dtype=object))[codes])
        self.file.seek(position)
        # The converter passes the value of an integer vector on as it is.
        return RObject(parse_r_object_info(RObjectType.INT.value), join_categoricals(parts), None)

    def _string_at(self, offset: int) -> str | None:
        length = int.from_bytes(self.data[offset + 4 : offset + 8], "big", signed=True)
        encoding = "latin-1" if self.data[offset + 2] & _LATIN1_FLAG else "utf-8"
        return None if length < 0 else self.data[offset + 8 : offset + 8 + length].decode(encoding)


@kernel
def _hash_strings(data: np.ndarray, position: int, hashes: Ints, offsets: Ints) -> int:
    """Note the FNV-1a hash and the offset of consecutive strings. Return where they end, or -1 past the data."""
    for i in range(len(hashes)):
        if position + 8 > len(data):
            return -1
        offsets[i] = position
        length = 0
        for byte in range(position + 4, position + 8):
            length = length * 256 + int(data[byte])
        position += 8
        hashed = -3750763034362895579 ^ length
        if length < 2**31:  # NA has the length -1.
            if position + length > len(data):
                return -1
            for byte in range(position, position + length):
                hashed = (hashed ^ int(data[byte])) * 1099511628211
            position += length
        hashes[i] = hashed
    return position
