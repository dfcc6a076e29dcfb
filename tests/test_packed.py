"""Arrays, IDX, CIFAR-10's batches and downloads."""

import contextlib
import functools
import gzip
import hashlib
import http.server
import struct
import tarfile
import threading

import numpy as np
import pytest
from helpers import bars, noise
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import evae
from evae.data import splits, storage
from evae.data.dataset import from_arrays
from evae.data.io import named

X, Y = bars(9)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def cifar_folder(folder):
    folder.mkdir(parents=True)
    images = noise((6, 3, 32, 32))
    records = np.hstack([np.arange(6, dtype=np.uint8)[:, None] % 2, images.reshape(6, -1)])
    for name, rows in (("data_batch_1", records[:2]), ("data_batch_2", records[2:4]), ("test_batch", records[4:])):
        (folder / f"{name}.bin").write_bytes(rows.tobytes())
    (folder / "batches.meta.txt").write_text("plane\ncar\n\n")
    return images.transpose(0, 2, 3, 1)


@pytest.mark.parametrize("keys", [("images", "labels"), ("train_images", "train_labels"), ("x_train", "y_train")])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, keys, save):
    save(tmp_path / "a.npz", **dict(zip(keys, (np.asfortranarray(X.astype(">i2")), Y[:, None]), strict=True)))
    data = evae.read(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.images, X)
    assert data.labels.tolist() == Y.tolist() and data.classes == [0, 1, 2]


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ((9, 8), (9, 8)),
        ((9, 8, 4), (9, 8, 4)),
        ((3, 9, 8), (9, 8, 3)),
        ((5, 9, 8), (5, 9, 8)),
        ((1, 5, 9, 8), (5, 9, 8, 1)),
    ],
)
def test_npy_axes(tmp_path, stored, read):
    np.save(tmp_path / "a.npy", noise((2, *stored)))
    assert evae.read(tmp_path / "a.npy").images.shape == (2, *read)


def test_nan_rows_are_skipped_and_keep_their_numbers(tmp_path):
    x = X.astype(float)
    x[1, 0, 0] = np.nan
    np.save(tmp_path / "a.npy", x[:3])
    data = evae.read(tmp_path / "a.npy")
    assert (data.ids, list(data.skipped), data.listed) == (["0", "2"], ["1"], ["0", "1", "2"])


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", images=X, labels=np.array([{}] * 9))
    with pytest.raises(evae.EvaeError, match="pickled"):
        evae.read(tmp_path / "a.npz")


def test_copies_of_test_images_are_not_trained_on(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X[:6], y_train=Y[:6], x_test=X[5:], y_test=Y[5:])
    train = evae.read(tmp_path / "a.npz")
    assert train.ids == ["0", "1", "2", "3", "4"] and "copies" in train.notes[0]
    assert len(evae.read(tmp_path / "a.npz", split="test")) == 4


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx(tmp_path, suffix, pack):
    for name, rows in (("train", slice(6)), ("t10k", slice(6, 9))):
        (tmp_path / f"{name}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(X[rows])))
        (tmp_path / f"{name}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(Y[rows])))
    np.testing.assert_array_equal(evae.read(tmp_path).images, X[:6])
    for data in (evae.read(tmp_path, split="test"), evae.read(tmp_path / f"t10k-images-idx3-ubyte{suffix}")):
        np.testing.assert_array_equal(data.images, X[6:])
        assert data.labels.tolist() == Y[6:].tolist()


@pytest.mark.parametrize(("sides", "message"), [((2**31,) * 3, "past the limit"), ((2**11,) * 3, "header claims")])
def test_a_huge_claim_is_refused_before_allocation(tmp_path, monkeypatch, sides, message):
    monkeypatch.delattr(storage, "scratch")
    (tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack(">HBB3I", 0, 8, 3, *sides))
    with pytest.raises(evae.EvaeError, match=message):
        evae.read(tmp_path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 20), st.binary(max_size=4), st.integers(0, 1400))
def test_a_damaged_idx_file_gives_only_clean_errors(tmp_path, position, junk, length):
    content = idx(X)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(
        (content[:position] + junk + content[position + len(junk) :])[:length]
    )
    with contextlib.suppress(evae.EvaeError):
        assert evae.read(tmp_path).images.nbytes == X.nbytes


def test_cifar(tmp_path):
    images = cifar_folder(tmp_path / "cifar-10-batches-bin")
    data = evae.read(tmp_path)
    np.testing.assert_array_equal(data.images, images[:4])
    assert data.classes == ["plane", "car"] and data.labels.tolist() == [0, 1, 0, 1]
    (tmp_path / "cifar-10-batches-bin/test_batch.bin").write_bytes(b"short")
    with pytest.raises(evae.EvaeError, match="cut short"):
        evae.read(tmp_path)


def test_a_download_is_checksummed_and_cached(tmp_path, monkeypatch):
    images = cifar_folder(tmp_path / "cifar-10-batches-bin")
    with tarfile.open(tmp_path / "set.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "cifar-10-batches-bin", "cifar-10-batches-bin")
    checksum = hashlib.sha1((tmp_path / "set.tar.gz").read_bytes()).hexdigest()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{}}"
        for file, digest, message in (("set.tar.gz", "0" * 40, "checksum"), ("gone.tar.gz", checksum, "HTTPError")):
            monkeypatch.setitem(named.DOWNLOADS, "cifar10", named.Download(url, {file: f"sha1:{digest}"}))
            with pytest.raises(evae.EvaeError, match=message):
                evae.read("cifar10")
        monkeypatch.setitem(named.DOWNLOADS, "cifar10", named.Download(url, {"set.tar.gz": f"sha1:{checksum}"}))
        np.testing.assert_array_equal(evae.read("cifar10").images, images[:4])
        (tmp_path / "set.tar.gz").unlink()
        np.testing.assert_array_equal(evae.read("cifar10", split="test").images, images[4:])
        server.shutdown()


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.data())
def test_kept_labels_are_stratified(sizes, draw):
    y = np.repeat(np.arange(len(sizes)), sizes)
    count = draw.draw(st.integers(len(sizes), len(y)))
    kept = splits.keep_labels(from_arrays(np.zeros((len(y), 2, 2)), y), count, seed=3).labels
    counts = np.bincount(kept[kept >= 0])
    assert counts.sum() == count and counts.min() >= 1 and (kept[kept >= 0] == y[kept >= 0]).all()
    assert np.abs(counts - np.array(sizes) * count / len(y)).max() < len(sizes)
