"""Digests are stored in users' files, so each is compared with hashlib on explicitly built bytes."""

import hashlib
import os

import numpy as np
import pytest

from kinemol.utils.hashing import (
    ContentHasher,
    compute_fingerprint,
    compute_path_fingerprint,
    hash_content,
    hash_file,
    hash_json,
)

SHA256_OF_ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # the example in FIPS 180-2
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_hash_content_concatenates_text_bytes_and_arrays():
    assert hash_content("a", b"b", np.array([ord("c")], dtype=np.uint8)) == SHA256_OF_ABC


def test_content_hasher_matches_single_call():
    hasher = ContentHasher("a")
    hasher.update("b", "c")
    assert hasher.hexdigest() == SHA256_OF_ABC


@pytest.mark.parametrize(
    "array",
    [MATRIX, MATRIX.T, MATRIX[::-1, ::2], MATRIX[:0], MATRIX > 5, MATRIX.astype(np.float16), np.array(3)],
    ids=["contiguous", "transposed", "strided", "empty", "boolean", "float16", "scalar"],
)
def test_hash_content_reads_arrays_in_c_order(array):
    assert hash_content(array) == hashlib.sha256(array.tobytes()).hexdigest()


def test_hash_file_hashes_content(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    assert hash_file(tmp_path / "file") == SHA256_OF_ABC


def test_hash_json_sorts_keys():
    assert hash_json({"b": 1, "a": "Å"}) == hashlib.sha256(b'{"a": "\\u00c5", "b": 1}').hexdigest()


def test_fingerprint_hashes_repr_then_arrays():
    expected = hashlib.sha256("['Å', 1.0]".encode() + MATRIX.tobytes()).hexdigest()
    assert compute_fingerprint(["Å", 1.0], iter([MATRIX])) == expected


def test_path_fingerprint_covers_small_large_and_missing_files(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "large").write_bytes(b"abcd")
    os.utime(tmp_path / "b" / "large", ns=(0, 2_000_000_000))
    expected = hashlib.sha256(bytes.fromhex(SHA256_OF_ABC) + b"b" + b"4 2000000000" + b"1ubq").hexdigest()
    assert compute_path_fingerprint([tmp_path, "1ubq"], max_hashed_bytes=3) == expected
