"""The exceptions of tfkiln/error.h, which the native module raises by name."""


class Error(Exception):
    """Base of everything tfkiln raises. The message names the file, node or input at fault."""


class FileError(Error, OSError):
    """A file is missing, unreadable, damaged or of the wrong kind."""


class ModelError(Error):
    """The model is malformed, or lacks the tags, signature or tensor that was asked for."""


class UnsupportedError(ModelError):
    """The model is valid TensorFlow, but needs something that tfkiln cannot run."""


class InputError(Error, ValueError):
    """An input or option has the wrong name, dtype, shape or value."""


class DeviceError(Error):
    """The device, its driver or one of its libraries is missing or failed."""


class Cancelled(Exception):
    """A Cancellation has stopped the call. It is no Error, since nothing has failed."""
