"""Small values that workers send to the driver during a call, through the head's private store."""

import secrets
from collections.abc import Collection

from ray.experimental import internal_kv

_NAMESPACE = b"torsweep"


class KeyValueStore:
    """Keys that are private to this object and to its pickled copies. It starts no process."""

    def __init__(self) -> None:
        self._prefix = secrets.token_hex(8)

    def set_value(self, key: str, value: bytes) -> None:
        """Replace the value of `key`."""
        internal_kv._internal_kv_put(self._prefix + key, value, namespace=_NAMESPACE)

    def get_values(self, keys: Collection[str]) -> dict[str, bytes]:
        """Return the values of those `keys` that have one, in one request."""
        names = [(self._prefix + key).encode() for key in keys]
        client = internal_kv.internal_kv_get_gcs_client()
        values = client.internal_kv_multi_get(names, _NAMESPACE) if names else {}
        return {name.decode().removeprefix(self._prefix): value for name, value in values.items()}

    def clear(self) -> None:
        """Delete all keys."""
        internal_kv._internal_kv_del(self._prefix, del_by_prefix=True, namespace=_NAMESPACE)
