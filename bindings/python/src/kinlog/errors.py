"""The exceptions. The message of each says what to try."""


class KinlogError(Exception):
    """The base of all that kinlog raises."""


class InvalidArgumentError(KinlogError, ValueError):
    """An argument is not valid, or is past a limit."""


class NotFoundError(KinlogError, LookupError):
    """This node holds no such group, message or invitation."""


class NotMemberError(KinlogError):
    """This device is not a member of the group."""


class NotAdminError(KinlogError):
    """Only an admin may do that."""


class RefusedError(KinlogError):
    """The rules of the group or the account do not allow the call, for another reason."""


class UpgradeNeededError(KinlogError):
    """The group uses something that this release does not know."""


class KeyPendingError(KinlogError):
    """The key has not come yet. Try again after a sync."""


class UnreadableError(KinlogError):
    """The message or key has expired, has been erased, is not held or was never for this device."""


class TokenRefusedError(KinlogError):
    """The token admits nobody, or not this device."""


class JoinPendingError(KinlogError):
    """A replica keeps the request to join, and the node joins by itself once a member has answered
    it.
    """


class WrongPhraseError(KinlogError):
    """The phrase is another account's, or no group was found for it."""


class NetworkError(KinlogError, ConnectionError):
    """A peer could not be reached, or could not serve the call. Trying again may work."""


class NoAddressError(KinlogError):
    """The node cannot listen where it was told to, or has no address to put in a token."""


class BadCursorError(KinlogError):
    """The cursor is not from this node's log."""


class BadIdentityError(KinlogError):
    """The identity is missing, damaged, or not the one that wrote the folder."""


class LockedError(KinlogError):
    """Another node owns the folder."""


class DiskFullError(KinlogError):
    """The disk is full. The call can be repeated once there is room."""


class StorageError(KinlogError):
    """The node's folder has failed, or has lost something."""


class ClosedError(KinlogError):
    """The node has been closed."""


class UnexpectedError(KinlogError):
    """Anything else, such as a bug in kinlog."""
