"""Limits, read from a cgroup tree as containers have them."""

import numpy as np
import pytest

from letterpress.model.hardware import memory_limit, resident_bytes

V1_UNLIMITED = "9223372036854771712"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, None),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/", {"memory.max": "1000"}, 1000),
        ("0::/pod/box", {"pod/memory.max": "700", "pod/box/memory.max": "max"}, 700),
        ("0::/pod/box", {"pod/memory.max": "700", "pod/box/memory.max": "600"}, 600),
        ("4:memory:/docker/ab\n0::/", {"memory/memory.limit_in_bytes": "500"}, 500),
        ("4:memory:/a/b", {"memory/memory.limit_in_bytes": V1_UNLIMITED, "memory/a/memory.limit_in_bytes": "9"}, 9),
        ("5:pids:/a\n4:memory:/b", {"memory/a/memory.limit_in_bytes": "9"}, None),
        ("4:memory:/", {"memory/memory.limit_in_bytes": V1_UNLIMITED}, None),
    ],
)
def test_the_memory_limit_is_the_least_of_the_groups_around_us(tmp_path, membership, files, expected):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert memory_limit(tmp_path, tmp_path / "membership") == expected


def test_resident_bytes_count_memory_once_it_is_written():
    array = np.empty(64 << 20, np.uint8)
    before = resident_bytes()
    array[:] = 1
    assert resident_bytes() - before == pytest.approx(array.nbytes, rel=0.2)
