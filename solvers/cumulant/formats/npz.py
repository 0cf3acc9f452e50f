"""NumPy's npz files: `ising` and `pairwise` models in, and answers' arrays out. Nothing is ever unpickled."""

import io
import math
import tokenize
import zipfile
import zlib
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from numpy.lib import format as npy
from numpy.typing import NDArray

from cumulant.errors import InvalidModel, InvalidRequest, TooLarge
from cumulant.formats import MAX_UNPACKED_BYTES
from cumulant.formats.document import array_fields
from cumulant.model.builders import from_dict
from cumulant.model.fields import shown
from cumulant.model.model import Model
from cumulant.numerics import ragged

_HEADER_BYTES = 16384  # above the longest that NumPy reads
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError,
    SyntaxError, TypeError, MemoryError, tokenize.TokenError,  # from NumPy's parser of array headers
)  # fmt: skip


def read(data: bytes, max_unpacked: int = MAX_UNPACKED_BYTES) -> Model:
    """The model that `numpy.savez(file, **fields)` wrote."""
    document: dict[str, Any] = {}
    for name, array in _arrays(data, max_unpacked).items():
        if array.dtype.kind in "US" and array.ndim == 0:
            text = array.tobytes().decode("utf-8" if array.dtype.kind == "S" else "utf-32-le", "replace")
            document[name] = text.rstrip("\0")
        elif array.dtype.kind in "iuf":
            document[name] = array
        else:
            raise InvalidModel(f"{name[:80]}: must be an array of numbers or one string, not of type {array.dtype}.")
    return from_dict(document)


def write(model: Model) -> bytes:
    if model.kind not in ("ising", "pairwise"):
        raise InvalidRequest(f"format: npz holds ising and pairwise models, and this is a {model.kind}. Use json.")
    return _saved(array_fields(model))


def write_arrays(answer: dict[str, Any]) -> bytes:
    """An answer with each array output as a member, and the other fields as JSON in the member `answer`.

    Tables of unequal shapes are joined into one flat array, and NAME_shapes has a row for each, padded with zeros.
    """
    members, rest = {}, {}
    for name, value in answer.items():
        if isinstance(value, np.ndarray):
            members[name] = value
        elif isinstance(value, list) and value and all(isinstance(table, np.ndarray) for table in value):
            rank = max(table.ndim for table in value)
            members[name] = np.concatenate(value, axis=None)
            members[f"{name}_shapes"] = np.array([table.shape + (0,) * (rank - table.ndim) for table in value], int)
        else:
            rest[name] = value
    return _saved({"answer": orjson.dumps(rest, option=orjson.OPT_SERIALIZE_NUMPY), **members})


def read_answer(data: bytes) -> dict[str, Any]:
    """The answer that `write_arrays` was given."""
    with np.load(io.BytesIO(data)) as file:
        members = dict(file)
    answer = orjson.loads(members.pop("answer").item())
    for name in [name for name in members if f"{name}_shapes" in members]:
        shapes, flat = members.pop(f"{name}_shapes"), members[name]
        spans = pairwise(ragged.starts(np.maximum(shapes, 1).prod(axis=1)).tolist())
        members[name] = [
            flat[begin:end].reshape([size for size in shape if size])
            for (begin, end), shape in zip(spans, shapes.tolist(), strict=True)
        ]
    return answer | members


def _saved(members: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **members)
    return file.getvalue()


def _arrays(data: bytes, max_unpacked: int) -> dict[str, NDArray]:
    """`numpy.load` would trust the sizes that the file declares."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = archive.infolist()
        if (size := sum(member.file_size for member in members)) > max_unpacked:
            raise TooLarge(f"The npz file unpacks to {size:,} bytes, and the limit is {max_unpacked:,}.")
        return {member.filename.removesuffix(".npy"): _array(archive, member) for member in members}
    except InvalidModel:
        raise
    except _DAMAGE as error:
        raise InvalidModel(f"This is not an npz file as numpy.savez writes it: {shown(str(error))}.") from None


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray:
    name = member.filename.removesuffix(".npy")[:80]
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidModel(f"{name}: only the compression of numpy.savez_compressed is supported.")
    with archive.open(member) as file:
        contents = file.read(member.file_size)
    header = io.BytesIO(contents[:_HEADER_BYTES])
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(header)
    if dtype.hasobject:
        raise InvalidModel(
            f"{name}: holds pickled objects, which are never loaded. An npz model is an ising or pairwise one, with "
            "arrays of numbers and no None."
        )
    if math.prod(shape) * dtype.itemsize != len(contents) - header.tell() or max(shape, default=0) > 2**31:
        raise InvalidModel(f"{name}: its data do not fill its shape {list(shape)[:40]}.")
    return np.frombuffer(contents, dtype, offset=header.tell()).reshape(shape, order="F" if is_fortran else "C")
