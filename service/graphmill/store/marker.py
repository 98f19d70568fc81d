"""Tells the farm's blob store from any other, by an empty object that is named after the id in the database."""

from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from graphmill.store.database import Database
from graphmill.store.errors import WrongBlobStoreError
from graphmill.store.objects import Bucket, Folder, reaching_storage
from graphmill.store.tables import OBJECT_NAME, artifacts, blobs, farm, graphs

_IS_USED = sa.exists().where(graphs.c.model == blobs.c.digest) | sa.exists().where(artifacts.c.blob == blobs.c.digest)
_NEWEST_OBJECTS = sa.select(OBJECT_NAME).where(_IS_USED, ~blobs.c.damaged).order_by(blobs.c.used_at.desc()).limit(20)


def verify_blob_store(db: Database, objects: Folder | Bucket, *, may_choose: bool) -> bool:
    """Raises if `objects` is not the farm's blob store. Returns False if the farm has none yet.

    A farm that has blobs but no marker knows its store by those blobs. One that has neither takes the store of the
    first process that `may_choose`. That is the API, since uploads go to its store.
    """
    with db.read() as connection:
        id, is_marked = connection.execute(sa.select(farm)).one()
        expected = [] if is_marked else connection.scalars(_NEWEST_OBJECTS).all()
    marker = f"farm-{id}"
    with reaching_storage():
        if not objects.exists(marker):
            objects.check()  # a bucket that is missing is an outage
            if is_marked or 2 * sum(map(objects.exists, expected)) < len(expected):
                raise WrongBlobStoreError(
                    "storage is unavailable",
                    f"{objects.address('')} is not the blob store of {db.name}. Give every process the same "
                    "GRAPHMILL_BLOB_URL. To go on with this store although it lacks the farm's files, create the "
                    f"empty file {objects.address(marker)}",
                )
            if not (expected or may_choose):
                return False
            with TemporaryDirectory() as folder:
                (empty := Path(folder, marker)).touch()
                objects.put(marker, empty)
    if not is_marked:
        db.execute(farm.update().values(store_is_marked=True))
    return True
