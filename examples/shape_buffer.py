"""Each shape has a buffer of costly samples. Workers use it up, count their way through it, and refill it."""

import numpy as np
import torch

import onecopy

SHAPES, BUFFERED, POINTS, EPOCHS = 64, 4, 256, 10


def sample_shape(shape, rng):
    """Points, and their signed distances from a sphere."""
    points = rng.uniform(-1, 1, (BUFFERED, POINTS, 3))
    return torch.from_numpy(np.dstack([points, np.linalg.norm(points, axis=-1) - radius(shape)]))


def radius(shape):
    return 0.2 + shape / (2 * SHAPES)


class Shapes(torch.utils.data.Dataset):
    def __init__(self):
        self.buffer = onecopy.zeros((SHAPES, BUFFERED, POINTS, 4), torch.float32)
        self.used = onecopy.full(SHAPES, BUFFERED)
        self.refills = onecopy.zeros(SHAPES, int)
        self.locks = onecopy.Locks(SHAPES)

    def __len__(self):
        return SHAPES

    def __getitem__(self, shape):
        with self.locks[shape]:
            if self.used[shape] == BUFFERED:
                self.buffer[shape] = sample_shape(shape, np.random.default_rng([shape, self.refills[shape]]))
                self.refills[shape] += 1
                self.used[shape] = 0
            self.used[shape] += 1
            return shape, self.buffer[shape, self.used[shape] - 1].clone()  # before another worker refills it


def main():
    dataset, radii = Shapes(), torch.zeros(SHAPES, requires_grad=True)
    optimizer = torch.optim.SGD([radii], 0.4)
    loader = onecopy.DataLoader(dataset, 8, shuffle=True, num_workers=2)
    for _ in range(EPOCHS):
        for shapes, samples in loader:
            errors = samples[..., :3].norm(dim=-1) - radii[shapes, None] - samples[..., 3]
            optimizer.zero_grad()
            errors.square().mean(1).sum().backward()
            optimizer.step()
    print(f"Largest error of a radius: {(radii - radius(torch.arange(SHAPES))).abs().max():.4f}")
    print(f"{dataset.refills.sum()} refills served {EPOCHS * SHAPES} samples")


if __name__ == "__main__":
    main()
