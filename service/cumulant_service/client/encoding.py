"""The library's arguments as a JSON body."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from cumulant.errors import InvalidRequest
from cumulant.formats.document import to_dict
from cumulant.model import frames
from cumulant.model.evidence import labelled
from cumulant.model.fields import is_sequence
from cumulant.model.model import Model

# To orjson, NumPy's strings are not strings when they are keys.
_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_NON_STR_KEYS


def encoded(body: dict[str, Any]) -> bytes:
    body = _with_labels(body)
    if frames.is_frame(body.get("data")):
        body["data"] = frames.as_table(body["data"])
    elif is_sequence(body.get("data")):
        body["data"] = [_with_gaps(row) if isinstance(row, Mapping) else row for row in body["data"]]
    if is_sequence(body.get("cases")):
        body["cases"] = [_with_labels(case) if isinstance(case, Mapping) else case for case in body["cases"]]
    try:
        text = orjson.dumps(body, _plain, _OPTIONS)
        if b"null" in text:  # orjson writes NaN so, and the server would take it for "unobserved"
            json.dumps(body, default=_as_python, allow_nan=False)
    except TypeError as error:
        raise InvalidRequest(f"The request cannot be written as JSON: {error.__cause__ or error}.") from None
    except ValueError:
        raise InvalidRequest("The request holds a NaN or an infinity. Use None for an unobserved variable.") from None
    return text


def _with_labels(question: Mapping[str, Any]) -> dict[str, Any]:
    """Here a pandas Series keeps its labels. Anywhere else it is a list."""
    result = dict(question)
    for field in result.keys() & {"evidence", "likelihoods", "interventions"}:
        result[field] = labelled(result[field]) if field == "likelihoods" else frames.as_evidence(result[field], field)
    if isinstance(result.get("likelihoods"), Mapping):
        result["likelihoods"] = {name: labelled(factors) for name, factors in result["likelihoods"].items()}
    return result


def _with_gaps(row: Mapping[str, Any]) -> dict[str, Any]:
    """`DataFrame.to_dict` gives NaN for an empty cell."""
    return {name: None if isinstance(cell, float) and math.isnan(cell) else cell for name, cell in row.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return to_dict(value)
    if dataclasses.is_dataclass(value):
        return vars(value)
    if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
        return np.ascontiguousarray(value)
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _as_python(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return None  # only NaN is being looked for
    return _plain(value)
