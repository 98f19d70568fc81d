"""Everything that outlives a process: tables, blobs and the queue."""

from dataclasses import dataclass
from typing import Self

from graphmill.settings import ServiceSettings, SettingsError
from graphmill.store.blobs import Blobs
from graphmill.store.database import Database
from graphmill.store.migrate import migrate
from graphmill.store.objects import open_objects
from graphmill.store.queue import JobQueue


@dataclass(frozen=True)
class Store:
    settings: ServiceSettings
    db: Database
    blobs: Blobs
    queue: JobQueue

    @classmethod
    def open(cls, settings: ServiceSettings) -> Self:
        """Connects, and brings the schema up to date."""
        try:
            settings.data_dir.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SettingsError(f"cannot use the data folder {settings.data_dir}: {error.strerror}") from None
        db = Database(settings)
        migrate(db)
        return cls(settings, db, Blobs(db, open_objects(settings)), JobQueue(db))
