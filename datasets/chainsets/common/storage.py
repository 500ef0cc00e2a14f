"""Access to a sweep's `storage`: a directory or S3 bucket that all nodes share."""

from functools import cache
from typing import Any


@cache
def open_filesystem(storage: str) -> tuple[Any, str]:
    """Return the file system of an absolute path or an `s3://` URI, and the path within it."""
    from pyarrow import fs

    if storage.startswith("/"):
        return fs.LocalFileSystem(), storage
    try:
        filesystem, root = fs.FileSystem.from_uri(storage)
    except ValueError as error:
        raise OSError(str(error)) from error
    # A URI cannot set the retry count, and Arrow's default of 30 delays even process exit.
    construct, (options,) = filesystem.__reduce__()
    return construct(options | {"retry_strategy": fs.AwsStandardS3RetryStrategy(3)}), root
