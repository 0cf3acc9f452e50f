"""A live line on standard error that shows a bracket narrowing, for the command line and the client."""

import contextlib
from collections.abc import Callable, Iterator

from cumulant.solving.budget import Progress


@contextlib.contextmanager
def progress_bar(seconds: float | None, shown: bool = True) -> Iterator[Callable[[Progress], None]]:
    """Gives the function to call with each report. The bar fills with the time used, or with a batch's cases."""
    if not shown:
        yield lambda progress: None
        return
    from rich import console, progress

    class Display(progress.Progress):
        def get_renderables(self) -> Iterator[console.RenderableType]:
            for task in self.tasks:  # the clock runs on between reports
                if seconds and task.fields["done"] is None:
                    task.completed = min((task.elapsed or 0) / seconds, 0.999)
            yield from super().get_renderables()

    columns = progress.SpinnerColumn(), progress.BarColumn(16), progress.TimeElapsedColumn(), "{task.description}"
    errors = console.Console(stderr=True)
    with Display(*columns, console=errors, transient=True, redirect_stdout=False) as display:
        task = display.add_task("starting", total=1 if seconds else None, done=None)

        def report(latest: Progress) -> None:
            log_z = latest.log_z
            text = f"{log_z.lower:.8g} <= log Z <= {log_z.upper:.8g}  gap {log_z.width:.3g}"
            if latest.done is not None:
                text = f"{latest.done:.0%} of the cases"
            display.update(task, description=text, completed=latest.done, done=latest.done)

        yield report
