"""Showing the log in the processes that queuety itself starts, with the job behind each line."""

import json
import logging
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

from queuety.model.current_job import current_job
from queuety.model.text import printable
from queuety.runner.failure_reports import IS_FAILURE

_USUAL = {*vars(logging.makeLogRecord({})), "message", "asctime", "_is_from_job", IS_FAILURE}


class _TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__(datefmt="%Y-%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        job = "job {job_id} ({job_name}): ".format_map(fields) if "_is_from_job" in fields else ""
        return f"{self.formatTime(record, self.datefmt)} {record.levelname:7} {job}{record.message}"

    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that a line break in an error's message cannot pass for another entry.
        return printable(super().format(record)).replace("\n", "\n    ")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        extras = {key: it for key, it in vars(record).items() if key not in _USUAL}
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "process": record.process,
        }
        exception = record.exc_text or (record.exc_info and self.formatException(record.exc_info))
        extras |= {"exception": exception, "stack": record.stack_info}
        rest = {key: it for key, it in extras.items() if key not in entry and it is not None}
        line = json.dumps(entry | rest, default=str, skipkeys=True)
        return json.dumps(json.loads(line, parse_constant=str))  # JSON has no NaN


def show_logs(log_format: str, *, in_a_runner: bool = False) -> None:
    """Log to standard error, unless the app has set up logging its own way."""
    ours = logging.StreamHandler()
    ours.setFormatter(_TextFormatter())
    if in_a_runner:
        ours.addFilter(_is_not_a_failure)
    logging.basicConfig(level=logging.INFO, handlers=[ours])
    logging.getLogger("queuety").disabled = False  # dictConfig() silences all that came before it
    logging.captureWarnings(log_format == "json")
    for handler in _handlers():
        handler.addFilter(_name_the_job)
        if log_format == "json" and type(handler) is logging.StreamHandler:
            handler.setFormatter(_JsonFormatter())


def app_logs_to_console() -> bool:
    """Whether a handler of the app's would print a job's failure. If not, the supervisor does."""
    return any(_is_not_a_failure not in it.filters for it in _console_handlers())


def log_to_console(record: logging.LogRecord) -> None:
    """And to no other handler. Under manage.py, the supervisor has the app's too."""
    for handler in _console_handlers():
        handler.handle(record)


def _console_handlers() -> list[logging.Handler]:
    logger = logging.getLogger("queuety")
    handlers = [*logger.handlers, *(logging.root.handlers if logger.propagate else ())]
    return [it for it in handlers if getattr(it, "stream", None) in (sys.stdout, sys.stderr)]


def _is_not_a_failure(record: logging.LogRecord) -> bool:
    return not hasattr(record, IS_FAILURE)


def _handlers() -> Iterator[logging.Handler]:
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        yield from getattr(logger, "handlers", ())


def _name_the_job(record: logging.LogRecord) -> bool:
    """Not as the record is made, when an `extra` with one of these names would be refused."""
    fields, job = vars(record), current_job()
    if job.id and "job_id" not in fields:
        fields["_is_from_job"] = True
    fields.setdefault("job_id", job.id or None)
    fields.setdefault("job_name", job.name or None)
    return True
