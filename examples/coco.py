"""One copy of COCO's annotations for all workers: python examples/coco.py instances_val2017.json

It needs torch and pycocotools, and no images.
"""

import sys

from pycocotools.coco import COCO
from torch.utils.data import DataLoader, Dataset

import onecopy


class MaskAreas(Dataset):
    def __init__(self, annotations):
        self.coco = COCO(annotations)
        self.ids = sorted(self.coco.imgs)

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        annotations = self.coco.loadAnns(self.coco.getAnnIds(self.ids[index]))
        return sum(int(self.coco.annToMask(annotation).sum()) for annotation in annotations)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    dataset = MaskAreas(sys.argv[1])
    dataset = onecopy.share(dataset)  # the whole change
    pixels = sum(int(batch.sum()) for batch in DataLoader(dataset, batch_size=32, num_workers=2))
    print(f"{len(dataset):,} images, {pixels:,} mask pixels, from a {type(dataset.coco.anns).__name__}")
