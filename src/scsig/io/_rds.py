"""Read the columns of an R data frame with millions of rows.

rdata takes ten microseconds and 200 bytes for each string, which a long table cannot afford. So long vectors of
strings are taken out first, as categoricals, and rdata parses the rest with a short label in the place of each.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from rdata.parser import CharFlags, RObject, RObjectType, parse_data

from .._arrays import Ints
from .._parallel import kernel

# Each R object starts with four bytes of flags, the last of which is its type, and four of length.
_VECTOR_OF_STRINGS = re.compile(rb"\0\0\0\x10(?=(....)\0..\x09)", re.DOTALL)
_STRING = RObjectType.CHAR.value
_LONG_VECTOR = 20_000


def parse_columns(data: bytes) -> dict[str, pd.Series]:
    """Return the columns of the data frame or tibble in an uncompressed RDS file."""
    rest, taken = _take_out_strings(data)

    def values_of(vector: RObject) -> Any:
        if vector.info.type is RObjectType.STR:
            texts = [_text(string.value, string.info.gp) for string in vector.value]
            return taken[texts[0]] if texts and texts[0] in taken else pd.Categorical(texts)
        if levels := _attribute(vector, b"levels"):
            return values_of(levels).take(np.ma.filled(vector.value, 0) - 1, allow_fill=True)
        if (kind := _attribute(vector, b"class")) and "integer64" in values_of(kind):
            # R keeps 64-bit integers in the bytes of floats. The lowest stands for NA.
            return np.ma.masked_equal(np.ma.getdata(vector.value).view(np.int64), -(2**63))
        return vector.value

    try:
        table = parse_data(rest, extension=".rds").object
    except (IndexError, NotImplementedError, ValueError) as error:
        raise ValueError(f"The RDS file is cut short, or holds more than a plain data frame ({error}).") from error
    if not ((names := _attribute(table, b"names")) and _attribute(table, b"row.names")):
        raise ValueError("The RDS file holds no data frame.")
    return {name: pd.Series(values_of(column)) for name, column in zip(values_of(names), table.value, strict=True)}


def _attribute(vector: RObject, name: bytes) -> RObject | None:
    pair: Any = vector.attributes
    while pair and pair.tag and (pair.tag.referenced_object or pair.tag).value.value != name:
        pair = pair.value[1]
    return pair.value[0] if pair and pair.tag else None


def _text(string: bytes | None, flags: int) -> str | None:
    return None if string is None else string.decode("latin-1" if flags & CharFlags.LATIN1 else "utf-8")


def _take_out_strings(data: bytes) -> tuple[bytes, dict[str | None, pd.Categorical]]:
    rest, taken, kept_from, position = list[bytes](), dict[str | None, pd.Categorical](), 0, 0
    while found := _VECTOR_OF_STRINGS.search(data, position):
        position, length = found.end(), int.from_bytes(found[1])
        if not _LONG_VECTOR <= length <= len(data) // 8:
            continue
        hashes, starts = np.empty(length, np.int64), np.empty(length + 1, np.int64)
        if _hash_strings(np.frombuffer(data, np.uint8), position + 4, hashes, starts):
            codes, _ = pd.factorize(hashes)
            strings = (data[starts[row] : starts[row + 1]] for row in pd.Series(codes).drop_duplicates().index)
            # NA has the length -1.
            texts = [_text(None if own[4] == 0xFF else own[8:], int.from_bytes(own[:4]) >> 12) for own in strings]
            label = f"<strings at {position}>"
            rest += [data[kept_from:position], np.array([1, _STRING, len(label)], ">i4").tobytes(), label.encode()]
            taken[label], kept_from, position = pd.Categorical(texts)[codes], starts[-1], starts[-1]
    return b"".join([*rest, data[kept_from:]]), taken


@kernel
def _hash_strings(data: np.ndarray, position: int, hashes: Ints, starts: Ints) -> bool:
    """Note the FNV-1a hash and the start of consecutive strings, and their end. Tell whether all were strings."""
    starts[0] = position
    for i in range(len(hashes)):
        if position + 8 > len(data) or data[position + 3] != _STRING:
            return False
        length = 0
        for byte in data[position + 4 : position + 8]:
            length = length * 256 + int(byte)
        hashes[i] = -3750763034362895579 ^ length
        starts[i + 1] = end = position + 8 + (length if length < 2**31 else 0)
        for byte in data[position + 8 : end]:
            hashes[i] = (hashes[i] ^ int(byte)) * 1099511628211
        position = end
    return position <= len(data)
