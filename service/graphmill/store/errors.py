"""Why the store refuses a request."""

from graphmill.engine.errors import GraphmillError


class NotFoundError(GraphmillError):
    """The job, graph or file does not exist, or belongs to another project."""

    code = "not_found"


class ConflictError(GraphmillError):
    """The request does not fit the present state."""

    code = "conflict"


class InvalidRequestError(GraphmillError):
    """The request is malformed."""

    code = "invalid_request"


class QueueFullError(GraphmillError):
    """The project has as many queued jobs as it may."""

    code = "queue_full"


class DamagedBlobError(GraphmillError):
    """A stored file is missing, or its content is not what was stored."""

    code = "damaged_blob"


class UnavailableError(GraphmillError):
    """The database, the blob store or the disk cannot be used just now. Trying again later is safe."""

    code = "unavailable"

    def __init__(self, summary: str, cause: object = None) -> None:
        """Anyone may see the `summary`. The cause may name hosts and buckets, so it is only for the operator."""
        super().__init__(summary if cause is None else f"{summary}: {cause}")
        self.summary, self.cause = summary, cause


class WrongBlobStoreError(UnavailableError):
    """This process's blob store is not the one that belongs to its database."""
