"""A command for each operation."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from cumulant.errors import InvalidRequest
from cumulant_service.cli import arguments, display, files
from cumulant_service.cli.session import ModelFile, Session

if TYPE_CHECKING:
    from cumulant_service.cli.spreadsheets import Cases


def _repeated(*flags: str, metavar: str, help: str) -> Any:
    return Option(*flags, metavar=metavar, help=f"{help} Repeatable.")


Texts = list[str] | None
Evidence = Annotated[Texts, _repeated("--evidence", "-e", metavar="VAR=STATE", help="A state, or a,b for one of them.")]
Likelihood = Annotated[Texts, _repeated(metavar="VAR=P,P", help="Soft evidence: a factor for each state, or STATE:P.")]
Query = Annotated[Texts, _repeated("--query", "-q", metavar="VAR", help="Only these variables.")]
Outputs = Annotated[Texts, _repeated("--output", "-o", metavar="NAME", help="Such as log_z or belief_bounds.")]
Method = Annotated[str | None, Option("--method", "-m", help="Such as exact, trw or bethe. By default auto.")]
Options = Annotated[Texts, _repeated("--option", metavar="NAME=VALUE", help="An option of the method.")]
Do = Annotated[Texts, _repeated("--do", metavar="VAR=STATE", help="An intervention: set it, whatever its parents.")]
Target = Annotated[str | None, Option(metavar="VAR", help="What the outputs information and sensitivity are about.")]
Beta = Annotated[float | None, Option(help="Raise the model's weights to this power.")]
CsvFile = Annotated[Path, Argument(metavar="CSV", help="A column for each variable, and a row for each case.")]
IdColumn = Annotated[str, Option(help="The column that names each case.")]
Ignore = Annotated[Texts, _repeated(metavar="COLUMN", help="A column to skip.")]
CsvEncoding = Annotated[str | None, Option(help="Such as cp1252 or utf-16. By default UTF-8.")]
Save = Annotated[Path | None, Option(help="Write the resulting model to this file, such as a .json or a .bif.")]


@dataclass
class Observed:
    evidence: Evidence = None
    evidence_file: Annotated[Path | None, Option(help="A UAI evidence file.")] = None
    likelihood: Likelihood = None
    do: Do = None

    def fields(self, session: Session) -> dict[str, Any]:
        names = session.model.names
        from_file = arguments.evidence_file(names, self.evidence_file, session.warn) if self.evidence_file else {}
        return {
            "evidence": arguments.evidence(names, self.evidence, from_file),
            "likelihoods": arguments.likelihoods(names, self.likelihood),
            "interventions": arguments.evidence(names, self.do, {}, "--do"),
        }


@dataclass
class Sheet:
    file: CsvFile
    id_column: IdColumn = "id"
    ignore: Ignore = None
    csv_encoding: CsvEncoding = None

    def cases(self, session: Session, with_bad_rows: bool = False) -> "Cases":
        from cumulant_service.cli.spreadsheets import read_cases

        cases = read_cases(self.file, session.model.names, self.id_column, self.ignore or (), self.csv_encoding)
        if cases.faults and (not with_bad_rows or len(cases.faults) == len(cases.rows)):
            raise InvalidRequest(cases.faults[min(cases.faults)])
        return cases


def infer(
    session: Session,
    observed: Observed,
    query: Query = None,
    outputs: Outputs = None,
    joint: Annotated[Texts, _repeated(metavar="VAR,VAR", help="Add the joint belief of these.")] = None,
    target: Target = None,
    method: Method = None,
    options: Options = None,
    beta: Beta = None,
    uai: Annotated[Literal["PR", "MAR"] | None, Option(help="Print this layout of the UAI competition.")] = None,
) -> None:
    """Bracket log Z and compute beliefs."""
    from cumulant_service.cli import layouts

    names = session.model.names
    asked = arguments.words(outputs) if outputs else ["information"] if target else None
    joints = [arguments.words([text]) for text in joint or ()]
    if uai:
        asked = ["belief_arrays"] if uai == "MAR" else []
    answer = session.ask(
        "infer",
        **observed.fields(session),
        query=arguments.variables(names, query),
        outputs=asked,
        joints=joints or None,
        method=arguments.method(method, options),
        target=target,
        beta=beta,
    )
    if uai:
        return session.show(answer, layouts.uai_pr if uai == "PR" else layouts.uai_mar)
    axes = [{name: names.states_of(names.resolve(name, "--joint")) for name in group} for group in joints]
    return session.show(answer, lambda plain: display.report(plain, joint_axes=axes, model=session.model))


def batch(
    session: Session,
    sheet: Sheet,
    do: Do = None,
    query: Query = None,
    outputs: Outputs = None,
    target: Target = None,
    method: Method = None,
    options: Options = None,
    beta: Beta = None,
    errors: Annotated[bool, Option("--errors", help="Add a column with the error of each output.")] = False,
) -> None:
    """Answer each row of a CSV file, and print a CSV as the answers come.

    An empty cell is unobserved. The budget is for all the rows together.
    """
    from cumulant_service.cli import layouts
    from cumulant_service.http import batch_csv

    names = session.model.names
    asked = arguments.words(outputs) if outputs else ["information"] if target else None
    if not session.as_json and not set(asked or ()) <= set(batch_csv.OUTPUTS):
        raise InvalidRequest(f"--output: a CSV holds {', '.join(batch_csv.OUTPUTS)}. Use --json for others.")
    cases = sheet.cases(session, with_bad_rows=True)
    table = batch_csv.BatchCsv(cases.ids, errors=errors)
    answer = session.ask(
        "infer_batch",
        on_results=None if session.as_json else lambda results: display.write(table.add(results)),
        data={"variables": cases.variables, "rows": cases.rows},
        interventions=arguments.evidence(names, do, {}, "--do"),
        query=arguments.variables(names, query),
        outputs=asked,
        method=arguments.method(method, options),
        target=target,
        beta=beta,
    )
    if not session.as_json:
        answer["diagnostics"]["warnings"] += layouts.fault_warnings(cases.faults)
    elif cases.faults:
        answer = layouts.with_faults(answer, cases.faults)
    session.show(answer, lambda _: table.end())
    counts = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in answer["counts"].items() if count)
    print(f"{counts}. {display.ending(answer['diagnostics'])}", file=sys.stderr)


def plan(session: Session, observed: Observed) -> None:
    """Say what an exact run would cost."""
    answer = session.ask("plan", **observed.fields(session))
    session.show(answer, lambda plain: display.report(plain, with_ending=False))


def map(
    session: Session,
    observed: Observed,
    query: Annotated[Texts, _repeated("--query", "-q", metavar="VAR", help="Maximise these, and sum the rest.")] = None,
    count: Annotated[int | None, Option("--count", "-n", help="Also list this many of the likeliest states.")] = None,
    uai: Annotated[bool, Option("--uai", help="Print the UAI competition's MPE layout, or MMAP with --query.")] = False,
) -> None:
    """Find the most probable state."""
    from cumulant_service.cli import layouts

    names = session.model.names
    chosen = arguments.variables(names, query)
    answer = session.ask("map", **observed.fields(session), query=chosen, count=count)
    session.show(answer, (lambda plain: layouts.uai_map(plain, names, chosen)) if uai else display.report)


def sample(
    session: Session,
    observed: Observed,
    count: Annotated[int | None, Option("--count", "-n", help="How many to draw. By default 1.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same rows. By default 0.")] = None,
) -> None:
    """Draw joint states, and print a CSV."""
    from cumulant_service.cli import layouts

    answer = session.ask("sample", **observed.fields(session), count=count, seed=seed)
    session.show(answer, lambda plain: layouts.samples_csv(plain, session.model.names))


def conjugate(
    session: Session,
    means: Annotated[str | None, Option(metavar="M,M,...", help="One for each statistic, in order.")] = None,
    method: Annotated[str | None, Option("--method", "-m", help="Approximate by trw, decomposition or bethe.")] = None,
    options: Options = None,
) -> None:
    """Go from means to entropy and parameters."""
    values = None if means is None else arguments.numbers(means, "--means")
    session.show(session.ask("conjugate", means=values, method=arguments.method(method, options)), display.report)


def project(
    session: Session,
    family: Annotated[Path, Argument(help="A tractable model over the same variables.")],
    save: Save = None,
) -> None:
    """Find the nearest member of a tractable family."""
    from cumulant.formats.document import to_dict

    files.check_target(save)
    _show_with_model(session, session.ask("project", family=to_dict(ModelFile(family).model)), save)


def fit(
    session: Session,
    sheet: Sheet,
    l2: Annotated[float | None, Option(help="The strength of a penalty on the parameters' squares.")] = None,
    pseudo_count: Annotated[float | None, Option(help="Added to each count of a Bayesian network.")] = None,
    save: Save = None,
) -> None:
    """Fit a model's parameters to the rows of a CSV file.

    An empty cell, or a variable with no column, is unobserved.
    """
    files.check_target(save)
    cases = sheet.cases(session)
    # With `states`, rows of -1 and 1 cannot be taken for spins.
    states = [session.model.names.states_of(session.model.names.resolve(name, "")) for name in cases.variables]
    data = {"variables": cases.variables, "states": states, "rows": cases.rows[cases.rows.max(axis=1, initial=-1) >= 0]}
    _show_with_model(session, session.ask("fit", data=data, l2=l2, pseudo_count=pseudo_count), save)


def _show_with_model(session: Session, answer: dict[str, Any], target: Path | None) -> None:
    import orjson

    from cumulant import formats

    model = answer["model"] and formats.read(orjson.dumps(answer["model"], option=orjson.OPT_SERIALIZE_NUMPY), "json")
    session.show(answer, lambda plain: display.report(plain, model=model))
    if target and model is None:
        raise InvalidRequest(f"{target} was not written, as no finite parameters were found.")
    if target:
        files.save(model, target)


COMMANDS: tuple[Callable[..., None], ...] = (infer, batch, plan, map, sample, conjugate, project, fit)
