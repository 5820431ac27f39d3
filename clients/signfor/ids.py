"""Message ids: version 7 UUIDs. They ascend, so the store's index grows at one end."""

import os
import time

ID_PATTERN = "[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"


def new_ids(count: int) -> list[str]:
    """One clock reading and one draw of 60 random bits each serve a whole batch."""
    millis, nanos = divmod(time.time_ns(), 1_000_000)
    stamp = f"{millis:012x}"
    head = f"{stamp[:8]}-{stamp[8:]}-7{nanos * 4096 // 1_000_000:03x}-8"
    noise = os.urandom(8 * count).hex()
    return sorted(
        [f"{head}{noise[at : at + 3]}-{noise[at + 3 : at + 15]}" for at in range(0, 16 * count, 16)]
    )


def new_id() -> str:
    return new_ids(1)[0]
