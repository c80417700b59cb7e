"""Every error that feedback-store raises on purpose. Each message names the cause and what to do."""


class FeedbackStoreError(Exception):
    """The base of all our errors. The CLI prints the message and exits with 1."""


class UsageError(FeedbackStoreError):
    """A wrong setting, filter or argument. The CLI exits with 2."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field
        """The argument that is wrong, where that is one."""


class ConflictError(UsageError):
    """An id of the caller's own has already been used for other feedback."""


class NotFoundError(FeedbackStoreError):
    """No record, check or restore point has that id."""


class InputError(FeedbackStoreError):
    """A log or an export that cannot be read."""


class StoreError(FeedbackStoreError):
    """The store cannot be opened, read or written."""


class TrainerError(FeedbackStoreError):
    """The trainer cannot be used."""


class TrainerUnavailableError(TrainerError):
    """Raised by a trainer that provably did nothing with a call, and may work later."""


class SampleTooLongError(TrainerError):
    """Raised by a trainer for a sample that it can never take. The record is not tried again."""


class RestoreFailedError(TrainerError):
    """Raised by a trainer's `restore` that provably left the model as it was."""


class TrainerStuckError(TrainerError):
    """The trainer's process is there, but has not answered for too long."""


class HeldError(FeedbackStoreError):
    """A pause or a hold keeps replay off the model."""


class MismatchError(FeedbackStoreError):
    """The first difference that `verify` found."""


def describe(error: BaseException) -> str:
    """One line for an error, ours or anyone's."""
    if isinstance(error, FeedbackStoreError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"
