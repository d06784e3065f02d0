"""Plain content as one byte string, for caches: a JSON header followed by the arrays' bytes.

Unlike an archive, it keeps NumPy's scalar types and each array's memory order, on which rounding
and compilation depend, and it stores a shared array once.
"""

import json
import math
from typing import Any

import numpy as np

from jaxsurr.io.archive import decode_content, encode_content


def pack_content(content: Any) -> bytes:
    """Return nested dicts and lists of arrays and scalars as bytes."""
    data = bytearray()
    # By id. Each entry also holds the array, so that its id is not reused.
    stored: dict[int, tuple[Any, dict[str, Any]]] = {}

    def encode_array(item: Any) -> dict[str, Any]:
        if isinstance(item, np.generic):
            return {"array": [item.dtype.str, item.item()]}
        if id(item) not in stored:
            array = np.array(item, order="K")
            order = "F" if array.flags.fnc else "C"
            stored[id(item)] = item, {"array": [array.dtype.str, array.shape, order, len(data)]}
            data.extend(array.tobytes("A"))
        return stored[id(item)][1]

    return json.dumps(encode_content(content, encode_array)).encode() + b"\n" + data


def unpack_content(packed: bytes) -> Any:
    """Invert `pack_content`. Tuples are returned as lists."""
    header, _, data = packed.partition(b"\n")

    def decode_array(description: list[Any]) -> Any:
        if len(description) == 2:
            return np.dtype(description[0]).type(description[1])
        dtype, shape, order, offset = description
        flat = np.frombuffer(data, dtype, math.prod(shape), offset)
        return flat.reshape(shape, order=order).copy("K")

    return decode_content(json.loads(header), decode_array)
