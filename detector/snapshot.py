"""A site's state as bytes: JSON with its arrays beside it, in an lz4-compressed npz. Nothing is pickled."""

import io
import json
import zipfile
from typing import Any

import lz4.frame
import numpy as np

from wire.errors import InputError

FORMAT_VERSION = 1


def dumps(state: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> dict[str, str]:
        name = f"array{len(arrays)}"
        if isinstance(value, bytes):
            arrays[name] = np.frombuffer(value, np.uint8)
            return {"$bytes": name}
        arrays[name] = value
        return {"$array": name}

    text = json.dumps({"version": FORMAT_VERSION, "state": state}, default=set_aside).encode()
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, json=np.frombuffer(text, np.uint8), **arrays)
    return bytes(lz4.frame.compress(archive.getbuffer()))


def loads(data: bytes) -> dict[str, Any]:
    def put_back(value: dict[str, Any]) -> Any:
        if value.keys() == {"$bytes"}:
            return arrays[value["$bytes"]].tobytes()
        return arrays[value["$array"]] if value.keys() == {"$array"} else value

    try:
        arrays = np.load(io.BytesIO(lz4.frame.decompress(data)), allow_pickle=False)
        saved = json.loads(arrays["json"].tobytes(), object_hook=put_back)
    except (RuntimeError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"not a site's saved state: {error}") from None
    if saved["version"] != FORMAT_VERSION:
        raise InputError(
            f"the saved state has format version {saved['version']}; this floodmark reads {FORMAT_VERSION}"
        )
    state: dict[str, Any] = saved["state"]
    return state
