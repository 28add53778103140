"""Commands that open the data folder themselves."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from svm_service.cli.connection import reporting_errors
from svm_service.errors.codes import LocalErrors

if TYPE_CHECKING:
    from svm_service.server.settings import Settings

DataDir = Annotated[Path | None, typer.Option(help="The data folder. Default: SVM_DATA_DIR, or else ./svm-data.")]
_KEEP_ALIVE_SECONDS = 620  # longer than proxies keep a connection, or they would reuse one as it closes
_SHARED_MEMORY = Path("/dev/shm")


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: DataDir = None,
    workers: Annotated[int, typer.Option(min=1, help="API processes.")] = 1,
    demo: Annotated[bool, typer.Option("--demo", help="Train the bundled iris as `default` if it is missing.")] = False,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave training to separate workers.")] = False,
) -> None:
    """Run the API and one training worker."""
    with reporting_errors(), ExitStack() as cleanup:
        settings = _settings(data_dir=data_dir, demo=demo or None, worker=False if no_worker else None)
        os.environ.update(settings.as_environment())
        if workers > 1 and not os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            # In memory where possible: the files are mapped, so a full disk would kill the processes.
            parent = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
            folder = tempfile.TemporaryDirectory(prefix="svm-metrics-", dir=parent)
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = cleanup.enter_context(folder)

        import uvicorn

        from svm_service.server import logs
        from svm_service.server.jobs.queue import Queue
        from svm_service.server.settings import is_loopback
        from svm_service.server.storage.data_folder import admin_key, prepare_data_folder
        from svm_service.server.storage.database import Database
        from svm_service.server.storage.file_store import FileStore

        logs.configure(settings.log_level)
        # Open the storage before any API process starts, so that a fault is one clear line and not a crash in each.
        prepare_data_folder(settings.data_dir)
        database = Database(settings)
        Queue(database, settings).migrate()
        database.engine.dispose()
        FileStore(settings)
        if not (is_loopback(host) or settings.open or settings.api_key or settings.read_api_key):
            os.environ["SVM_API_KEY"] = admin_key(settings.data_dir)
        uvicorn.run(
            "svm_service.main:app",
            host=host,
            port=port,
            workers=workers,
            http="svm_service.server.api.protocol:Protocol",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=10,
            timeout_worker_healthcheck=30,
        )


def worker(data_dir: DataDir = None) -> None:
    """Run a training worker alone."""
    with reporting_errors():
        settings = _settings(data_dir=data_dir)

        from svm_service.server.jobs.worker import work

        work(settings)


def backup(folder: Annotated[Path, typer.Argument(help="A new or empty folder.")], data_dir: DataDir = None) -> None:
    """Copy the data, even while it is being served. To restore, serve the copy."""
    with reporting_errors():
        from svm_service.server.storage.backup import back_up

        files = back_up(_settings(data_dir=data_dir), folder)
        typer.echo(f"Copied the database and {files:,} stored files to {folder}.")


def _settings(**flags: Any) -> "Settings":
    from pydantic import ValidationError

    from svm_service.server.settings import Settings

    # The matrices are small or thin, and BLAS's idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = [f"SVM_{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors()]
        raise LocalErrors.invalid_setting(" ".join(faults)) from None


COMMANDS = (serve, worker, backup)
