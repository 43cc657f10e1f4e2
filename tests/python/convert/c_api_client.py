"""Serves data/version_1 through TensorFlow's C API alone, and prints each output's sum for rows of ones."""

import sys
from ctypes import (
    CDLL,
    POINTER,
    RTLD_GLOBAL,
    Structure,
    byref,
    c_char_p,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
    cast,
    string_at,
)


class Handle(c_void_p):
    """Stays a pointer when a function returns it."""


class Output(Structure):
    _fields_ = [("operation", Handle), ("index", c_int)]


def main(tensorflow, op_library, model, *batches):
    library = CDLL(tensorflow, RTLD_GLOBAL)

    def tf(name, *arguments):
        function = getattr(library, f"TF_{name}")
        function.restype = Handle
        return function(*arguments)

    def checked(name, *arguments):
        status = tf("NewStatus")
        result = tf(name, *arguments, status)
        assert library.TF_GetCode(status) == 0, string_at(tf("Message", status))
        return result

    checked("LoadLibrary", op_library.encode())
    graph, tags = tf("NewGraph"), (c_char_p * 1)(b"serve")
    session = checked(
        "LoadSessionFromSavedModel", tf("NewSessionOptions"), None, model.encode(), tags, 1, graph, None
    )
    feed, fetch = (
        Output(tf("GraphOperationByName", graph, name), 0)
        for name in (b"serving_default_x", b"StatefulPartitionedCall")
    )
    for rows in map(int, batches):
        x, y = tf("AllocateTensor", 1, (c_int64 * 2)(rows, 64), 2, c_size_t(rows * 64 * 4)), Handle()
        cast(tf("TensorData", x), POINTER(c_float * (rows * 64)))[0][:] = [1] * (rows * 64)
        checked(
            "SessionRun", session, None, byref(feed), byref(x), 1, byref(fetch), byref(y), 1, None, 0, None
        )
        print(sum(cast(tf("TensorData", y), POINTER(c_float))[: rows * 32]))
    checked("DeleteSession", session)


if __name__ == "__main__":
    main(*sys.argv[1:])
