"""The URLs, file names and checksums of the named data sets."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RemoteDataset:
    """A data set that is downloaded on first use.

    Attributes
    ----------
    base_urls : tuple of str
        The hosts, in order of preference.
    checksums : dict
        The MD5 of each decompressed file, which does not change when a host recompresses it.
    torchvision_directory : str
        Where torchvision stores the set, relative to its root directory.
    archive_name : str or None
        The one archive that contains all files. If None, each file is gzipped separately.
    class_names : tuple of str
    """

    base_urls: tuple[str, ...]
    checksums: dict[str, str]
    torchvision_directory: str
    archive_name: str | None = None
    class_names: tuple[str, ...] = ()

    @property
    def downloads(self) -> dict[str, list[str]]:
        """For each file to download, the names of the files that it decompresses to."""
        if self.archive_name:
            return {self.archive_name: list(self.checksums)}
        return {f"{file_name}.gz": [file_name] for file_name in self.checksums}


REMOTE_DATASETS = {
    "mnist": RemoteDataset(
        base_urls=(
            "https://ossci-datasets.s3.amazonaws.com/mnist",
            "https://storage.googleapis.com/cvdf-datasets/mnist",
        ),
        checksums={
            "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
            "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
            "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
            "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
        },
        torchvision_directory="MNIST/raw",
    ),
    "fashion-mnist": RemoteDataset(
        base_urls=(
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        ),
        checksums={
            "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
            "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
            "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
        },
        class_names=(
            "T-shirt/top",
            "Trouser",
            "Pullover",
            "Dress",
            "Coat",
            "Sandal",
            "Shirt",
            "Sneaker",
            "Bag",
            "Ankle boot",
        ),
        torchvision_directory="FashionMNIST/raw",
    ),
    "cifar10": RemoteDataset(
        base_urls=("https://www.cs.toronto.edu/~kriz",),
        checksums={
            "data_batch_1.bin": "5dd7e06a14cb22eb9f671a540d1b7c25",
            "data_batch_2.bin": "5ea93a67294ea407fff1d09f752e9692",
            "data_batch_3.bin": "942cd6a4bcdd0dd3c604fbe906cb4421",
            "data_batch_4.bin": "ae636b3ba5c66a11e91e8cb52e771fcb",
            "data_batch_5.bin": "53f37980c15c3d472c316c40844f3f0d",
            "test_batch.bin": "803d5f7f4d78ea53de84dbe85f74fb6d",
        },
        archive_name="cifar-10-binary.tar.gz",
        torchvision_directory="cifar-10-batches-py",
    ),
}

DATASET_NAMES = ("digits", *REMOTE_DATASETS)
