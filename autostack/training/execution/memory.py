"""Measures the memory that this process uses, and the memory that is available to it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import psutil

WORKER_BYTES = 270_000_000  # The libraries and the caches of one worker process, without a task.
_USABLE_CGROUP_FRACTION = 0.9  # The rest is left for the container's other processes.
MAPPED_FILE_BYTES: list[int] = []  # The size of each file that `load_mapped_file` has mapped.


def load_mapped_file(path: Path) -> Any:
    """Load a joblib file with memory-mapped arrays, which `get_resident_bytes` does not count.

    Args:
        path: An uncompressed file that `joblib.dump` wrote.

    Returns:
        The stored object. Its arrays are read-only.
    """
    data = joblib.load(path, mmap_mode="r")
    MAPPED_FILE_BYTES.append(path.stat().st_size)
    return data


def get_resident_bytes() -> int:
    """Return this process's resident memory without mapped files, which the OS can evict.

    Only Linux reports their resident size. Elsewhere, the files of `load_mapped_file` are assumed
    to be fully resident.
    """
    memory = psutil.Process().memory_info()
    return max(0, int(memory.rss - getattr(memory, "shared", sum(MAPPED_FILE_BYTES))))


def release_unused_memory() -> None:
    """Return freed memory to the operating system, since the C allocator otherwise retains it."""
    import pyarrow

    pyarrow.system_memory_pool().release_unused()


def get_usable_bytes() -> float:
    """Return this process's resident memory plus the free memory, capped by the cgroup limits."""
    host_bytes = get_resident_bytes() + psutil.virtual_memory().available
    return min([host_bytes, *(_USABLE_CGROUP_FRACTION * limit for limit in read_cgroup_limits())])


def read_cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Read a container's memory limits, which psutil does not report.

    Args:
        root: The directory that contains `proc` and `sys`.

    Yields:
        The limit, in bytes, of each Linux control group (v1 or v2) of this process and of each of
        its ancestors. Groups without a limit are skipped.
    """
    cgroup_file = root / "proc/self/cgroup"
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else ():
        _, controller, group = line.split(":", 2)
        file_name = "memory.limit_in_bytes" if controller else "memory.max"  # v2 has no controller.
        group_path = Path(group.lstrip("/"))
        for directory in (group_path, *group_path.parents):
            with suppress(OSError, ValueError):  # The file is missing, or it contains "max".
                yield int((root / "sys/fs/cgroup" / controller / directory / file_name).read_text())
