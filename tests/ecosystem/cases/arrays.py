"""Arrays on disk: zarr and HDF5."""

import numpy as np

from ecosystem.case import case, part_of


def write_zarr(folder, rng):
    import xarray

    values = rng.normal(size=(256, 256, 256)).astype(np.float32)
    fields = xarray.Dataset({"temperature": (("time", "y", "x"), values)})
    fields.to_zarr(
        folder / "fields.zarr", encoding={"temperature": {"chunks": (4, 64, 64)}}, consolidated=False
    )


@case("xbatcher `MapDataset`, over zarr", write_zarr)
def zarr_patches(folder, **workers):
    import xarray
    from torch.utils.data import DataLoader
    from xbatcher import BatchGenerator
    from xbatcher.loaders.torch import MapDataset

    fields = xarray.open_zarr(folder / "fields.zarr", chunks=None, consolidated=False)
    dataset = MapDataset(BatchGenerator(fields["temperature"], {"time": 4, "y": 64, "x": 64}))
    return DataLoader(dataset, 16, sampler=part_of(dataset, 512), **workers)


def write_hdf5(folder, rng):
    import h5torch

    with h5torch.File(folder / "spectra.h5t", "w") as file:
        file.register(rng.normal(size=(60_000, 256)).astype(np.float32), "central")
        file.register(rng.integers(10, size=60_000), 0, name="label")


def unprocessed(file, sample):
    """The class's default is a lambda, which spawn cannot send."""
    return sample


@case("h5torch `Dataset`, over an open h5py file", write_hdf5, spawn_error="h5py objects cannot be pickled")
def h5py_open_file(folder, **workers):
    import h5torch
    from torch.utils.data import DataLoader

    dataset = h5torch.Dataset(str(folder / "spectra.h5t"), sample_processor=unprocessed)
    return DataLoader(dataset, 64, sampler=part_of(dataset, 1_200), **workers)


@case("h5torch `Dataset`, `in_memory=True`", write_hdf5, spawn_error="has no attribute 'attrs'")
def h5py_in_memory(folder, **workers):
    """Its arrays are of a subclass with attributes, which pickling drops."""
    import h5torch
    from torch.utils.data import DataLoader

    dataset = h5torch.Dataset(str(folder / "spectra.h5t"), sample_processor=unprocessed, in_memory=True)
    return DataLoader(dataset, 128, sampler=part_of(dataset, 25_000), **workers)
