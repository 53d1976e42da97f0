"""MONAI and TorchIO."""

import numpy as np

from ecosystem.case import Epochs, case

SUBJECTS = 48


def write_scans(folder, rng):
    import nibabel

    for number in range(SUBJECTS):
        image = rng.normal(size=(64, 64, 64)).astype(np.float32)
        for name, voxels in ("image", image), ("label", (image > 1).astype(np.uint8)):
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / f"{name}-{number}.nii")


def _scans(folder):
    return [{key: str(folder / f"{key}-{i}.nii") for key in ("image", "label")} for i in range(SUBJECTS)]


def _monai_steps():
    """MONAI caches what comes before the first random step."""
    from monai import transforms

    keys = "image", "label"
    steps = [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.ScaleIntensityd("image"),
        transforms.RandSpatialCropSamplesd(keys, (32, 32, 32), num_samples=4),
        transforms.RandFlipd(keys, prob=0.5),
    ]
    return transforms.Compose(steps).set_random_state(0)


@case("MONAI `CacheDataset`", write_scans)
def monai_cache(folder, **workers):
    from monai.data import CacheDataset, DataLoader

    dataset = CacheDataset(_scans(folder), _monai_steps(), progress=False)
    return DataLoader(dataset, batch_size=2, shuffle=True, **workers)


@case("MONAI `SmartCacheDataset`", write_scans, spawn_error="cannot pickle '_thread.lock'")
def monai_smart_cache(folder, num_workers, persistent_workers):
    """A thread loads the next scans during an epoch. Persistent workers would never see them."""
    from monai.data import DataLoader, SmartCacheDataset

    dataset = SmartCacheDataset(_scans(folder), _monai_steps(), 0.25, cache_num=32, progress=False)
    loader = DataLoader(dataset, batch_size=2, shuffle=True, num_workers=num_workers)
    dataset.start()

    def epoch():
        yield from loader
        dataset.update_cache()

    return Epochs(epoch)


@case("TorchIO `Queue`, over a `SubjectsDataset`", write_scans)
def torchio_queue(folder, num_workers, persistent_workers):
    """The workers belong to a loader that the queue makes anew for each epoch."""
    import torchio

    subjects = [
        torchio.Subject(image=torchio.ScalarImage(scan["image"]), label=torchio.LabelMap(scan["label"]))
        for scan in _scans(folder)
    ]
    for subject in subjects:
        subject.load()
    dataset = torchio.SubjectsDataset(subjects, torchio.RandomFlip(axes=(0, 1, 2)))
    queue = torchio.Queue(dataset, 32, 4, torchio.UniformSampler(24), num_workers=num_workers)
    return torchio.SubjectsLoader(queue, batch_size=8)
