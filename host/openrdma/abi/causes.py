"""Why a QP stopped. The first cause stays until the QP starts a new life."""

from enum import IntEnum


class Cause(IntEnum):
    NONE = 0
    # A refused token.
    BAD_OP = 1
    BAD_INDEX = 2
    BAD_LENGTH = 3
    TORN_TOKEN = 4
    QUEUE_OVERFLOW = 5
    NOT_READY = 6
    LOCAL_ACCESS = 7
    # The DMA port answered with an error, or a page was taken away under a write.
    DMA_READ = 8
    DMA_WRITE = 9
    # The peer's NAK or fatal NACK.
    REMOTE_INVALID_REQUEST = 10
    REMOTE_ACCESS = 11
    REMOTE_OPERATION = 12
    # A request that this responder refused.
    INVALID_REQUEST = 13
    ACCESS_VIOLATION = 14
    COMPLETION_OVERFLOW = 15
    # Set by software.
    RETRY_EXCEEDED = 16
    LOG_CORRUPT = 17
    STOPPED = 18
