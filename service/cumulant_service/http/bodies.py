"""A request's body, and what is inside its wrappings."""

import gzip
import io
import zlib
from dataclasses import dataclass
from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import File, create_form_parser

from cumulant.errors import InvalidRequest, TooLarge
from cumulant.solving.budget import Budget
from cumulant_service.http import payloads
from cumulant_service.http.payloads import Payload

GZIP_MAGIC = b"\x1f\x8b"


@dataclass
class Outline:
    """What the server must know of a request before it is solved. A field that is wrong is left for the schema."""

    model_id: str | None = None
    seconds: float = Budget.seconds
    memory_mb: float | None = None

    @classmethod
    def of(cls, document: Any) -> "Outline":
        if not isinstance(document, dict):
            return cls()
        model_id = document.get("model_id") if document.get("model") is None else None
        budget = document["budget"] if isinstance(document.get("budget"), dict) else {}
        seconds, memory_mb = (_positive(budget.get(name)) for name in ("seconds", "memory_mb"))
        return cls(model_id if isinstance(model_id, str) else None, seconds or Budget.seconds, memory_mb)


def _positive(value: Any) -> float | None:
    return value if type(value) in (int, float) and value > 0 else None


def unpacked(body: Payload, limit: int) -> bytes:
    """Gzip is known by its first bytes, with which no format that we read begins."""
    data = payloads.read(body)
    if not data.startswith(GZIP_MAGIC):
        return data
    result = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while chunk := file.read(payloads.CHUNK):
                if result.tell() + len(chunk) > limit:
                    raise TooLarge(f"The gzip body unpacks to more than the limit of {limit:,} bytes.")
                result.write(chunk)
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidRequest(f"The body is not valid gzip: {error}.") from None
    return result.getvalue()


def form_file(data: bytes, content_type: str) -> tuple[str, bytes]:
    """The name and the contents of a multipart form's field `file`."""
    files: list[File] = []
    try:
        headers = {"Content-Type": content_type.encode("latin-1")}
        parser = create_form_parser(headers, None, files.append, {"MAX_MEMORY_FILE_SIZE": len(data), "MAX_FIELDS": 100})
        parser.write(data)
        parser.finalize()
    except (FormParserError, ValueError) as error:
        raise InvalidRequest(f"The body is not a valid multipart form: {error}.") from None
    files = [file for file in files if file.field_name == b"file"]
    if len(files) != 1:
        raise InvalidRequest("file: the form must have exactly one file in this field.")
    files[0].file_object.seek(0)
    return (files[0].file_name or b"").decode(errors="replace"), files[0].file_object.read()
