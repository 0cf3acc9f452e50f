"""Models from files, and back."""

import gzip
import importlib
import os
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cumulant.errors import InvalidModel, InvalidRequest, TooLarge
from cumulant.formats.summaries import summary
from cumulant.model.fields import shown, without_collections
from cumulant.model.model import Model, check_model

__all__ = ["EXPORT_FORMATS", "FORMATS", "contents", "export", "format_of", "load", "read", "summary"]

# Each format is read by the `read` of one module here, which is imported when it is first needed.
_MODULES = {
    "uai": "uai",
    "bif": "bif",
    "xmlbif": "xmlbif",
    "net": "net",
    "xdsl": "xdsl",
    "dne": "dne",
    "fg": "fg",
    "npz": "npz",
    "json": "document",
    "cnf": "cnf",
    "dem": "dem",
}
_SUFFIXES = {name: name for name in _MODULES} | {"xml": "xmlbif", "bifxml": "xmlbif", "dimacs": "cnf", "dnet": "dne"}
_WRITERS = {"json": "document", "uai": "uai_writing", "npz": "npz"}
_NETWORK_WRITERS = ("bif", "xmlbif", "net", "xdsl", "xdsl-pyagrum")
# Formats that are not read, by suffix, with one that their program can save
_OTHERS = {
    "dsl": ("GeNIe's old DSL", "xdsl"),
    "neta": ("Netica's binary NETA", "dne"),
    "hkb": ("Hugin's binary HKB", "net"),
    "oobn": ("Hugin's object-oriented OOBN", "net"),
    "dsc": ("Microsoft's DSC", "bif"),
    "xbn": ("Microsoft's XBN", "bif"),
    "o3prm": ("pyAgrum's O3PRM", "bif"),
    "jgum": ("pyAgrum's JGUM", "bif"),
    "bgum": ("pyAgrum's BGUM", "bif"),
    "rds": ("R's RDS", "bif"),
    "rda": ("R's RDA", "bif"),
    "pgmx": ("OpenMarkov's ProbModelXML", "xmlbif"),
    "cmpx": ("AgenaRisk's CMPX", "xdsl"),
    "xbl": ("BayesiaLab's XBL", "bif"),
    "wcsp": ("toulbar2's WCSP", "uai"),
    "pkl": ("Python's pickle", "json"),
}
# These settle the order of a UAI file's tables, which `uai` works out from the file.
_UAI_VARIANTS = {"uai-standard": "standard", "uai-pyagrum": "pyagrum", "uai-pgmpy": "pgmpy"}
FORMATS = (*_MODULES, *_UAI_VARIANTS)
EXPORT_FORMATS = (*_WRITERS, *_NETWORK_WRITERS)
MAX_UNPACKED_BYTES = 2**30
_XML_DECLARATION = re.compile(r"\A\ufeff?\s*+<\?xml[^>]*+>")


def read(data: bytes, format: str, encoding: str | None = None) -> Model:
    """The model in a file's contents. Text is UTF-8 unless `encoding` names another."""
    if not isinstance(data, bytes | bytearray):
        raise InvalidRequest(f"data: must be a file's bytes, not {shown(data)}. `load` takes a path.")
    with without_collections():
        return _reader(format)(as_utf8(data, encoding))


def _reader(format: str) -> Callable[[bytes], Model]:
    if format not in FORMATS:
        _refuse_other(str(format))
        raise InvalidRequest(f"format: {shown(format)} is not one of {', '.join(FORMATS)}.")
    if format in _UAI_VARIANTS:
        return partial(importlib.import_module("cumulant.formats.uai").read, order=_UAI_VARIANTS[format])
    return importlib.import_module(f"cumulant.formats.{_MODULES[format]}").read


def _refuse_other(suffix: str) -> None:
    if suffix in _OTHERS:
        name, instead = _OTHERS[suffix]
        raise InvalidRequest(f"Cumulant does not read {name} files. Save or convert the model to .{instead}.")


def as_utf8(data: bytes, encoding: str | None) -> bytes:
    if encoding is None:
        return data
    try:
        return _XML_DECLARATION.sub("", data.decode(encoding)).encode()  # it would name the old encoding
    except UnicodeError as error:
        raise InvalidModel(f"The file is not in the `encoding` {shown(encoding)}: {error}.") from None
    except (LookupError, TypeError, ValueError):
        raise InvalidRequest(f"encoding: {shown(encoding)} is not known. Try latin-1, cp1252 or utf-16.") from None


def export(model: Model, format: str) -> bytes:
    """A file with the same weights. All but uai also keep the kind, the scale and the names."""
    check_model(model)
    if format not in EXPORT_FORMATS:
        raise InvalidRequest(f"format: {shown(format)} is not one of {', '.join(EXPORT_FORMATS)}.")
    with without_collections():
        if format in _NETWORK_WRITERS:
            return getattr(importlib.import_module("cumulant.formats.network_writing"), format.replace("-", "_"))(model)
        return importlib.import_module(f"cumulant.formats.{_WRITERS[format]}").write(model)


def format_of(filename: str | os.PathLike[str]) -> str:
    """The format that a file's name stands for, with or without `.gz`."""
    name = Path(filename).name
    suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix not in _SUFFIXES:
        _refuse_other(suffix)
        known = ", ".join(FORMATS)
        if suffix in ("txt", "dat", name.lower().removesuffix(".gz")):
            raise InvalidRequest(f"The name {shown(name)} does not tell the format. `format` names one of: {known}.")
        raise InvalidRequest(
            f"Cumulant does not read or write {shown('.' + suffix)} files. Its formats are {known}. "
            "If the file is one of these, rename it or name its `format`."
        )
    return _SUFFIXES[suffix]


def load(path: str | os.PathLike[str], format: str | None = None, encoding: str | None = None) -> Model:
    """The model in a file, which is unpacked if its name ends in `.gz`."""
    with without_collections():  # the bytes have no name here, so that the reader can free them
        return _reader(format or format_of(path))(as_utf8(contents(path), encoding))


def contents(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, unpacked if its name ends in `.gz`."""
    if Path(path).suffix.lower() != ".gz":
        return Path(path).read_bytes()
    try:
        with gzip.open(path) as file:
            data = file.read(MAX_UNPACKED_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidModel(f"{Path(path).name} cannot be unpacked as gzip: {error}.") from None
    if len(data) > MAX_UNPACKED_BYTES:
        raise TooLarge(f"{Path(path).name} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes.")
    return data
