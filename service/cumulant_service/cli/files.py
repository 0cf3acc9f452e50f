"""Commands that look at, convert and store model files."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cumulant.errors import InvalidRequest
from cumulant_service.cli import arguments, display
from cumulant_service.cli.session import NOWHERE_TO_WRITE, AsJson, Key, ModelFile

if TYPE_CHECKING:
    from cumulant.model.model import Model


def show(
    file: ModelFile,
    query: Annotated[list[str] | None, Option("--query", "-q", metavar="VAR", help="Only these tables.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a model's variables and their states, and a network's parents and tables."""
    from cumulant import formats

    model = file.model
    if as_json:
        return display.write(json.dumps(formats.summary(model)) + "\n")
    sections = [] if query else [f"{model}\n", display.table(model.overview())]
    if query or model.kind == "bayesian_network":
        sections.append(display.conditional_tables(model, arguments.variables(model.names, query)))
    return display.write("\n".join(sections))


def convert(
    file: ModelFile,
    target: Annotated[Path, Argument(help="A .json, .uai, .npz, .bif, .xmlbif, .net or .xdsl file, or its .gz.")],
    to: Annotated[
        str | None, Option(help="The format to write, such as xdsl-pyagrum. By default, by the name.")
    ] = None,
) -> None:
    """Write a model in another format."""
    save(file.model, target, to)


def upload(
    file: ModelFile,
    url: Annotated[str, Option(envvar="CUMULANT_URL", help="The server.")],
    key: Key = None,
) -> None:
    """Store a model on a server, and print its id."""
    from cumulant_service.client import Client

    with Client(url, key) as client:
        stored = client.upload(file.model if str(file.source) == "-" else file.source, file.format, file.encoding)
    display.warn(stored.warnings)
    print(stored.id)


def compile() -> None:
    """Compile every kernel now, so that no later run has to."""
    from cumulant.numerics import kernel_cache
    from cumulant.numerics.kernels import compile_all

    if not kernel_cache.is_writable():
        raise InvalidRequest(NOWHERE_TO_WRITE)
    compile_all()


def check_target(target: Path | None) -> None:
    """Before a run whose model would otherwise be lost."""
    from cumulant import formats

    if target and (format := formats.format_of(target)) not in formats.EXPORT_FORMATS:
        raise InvalidRequest(f"--save: {format} is not written. Use one of {', '.join(formats.EXPORT_FORMATS)}.")
    if target and not target.parent.is_dir():
        raise InvalidRequest(f"--save: there is no folder {target.parent}.")


def save(model: "Model", target: Path, format: str | None = None) -> None:
    import gzip

    from cumulant import formats

    data = formats.export(model, format or formats.format_of(target))
    target.write_bytes(gzip.compress(data, 6) if target.suffix.lower() == ".gz" else data)


COMMANDS = (show, convert, upload, compile)
