"""A small graph network learns to decode a surface code. A quarter of its samples is replaced each epoch.

Needs stim and torch-geometric. A sample's nodes are the detectors that fired, and its label is whether the
logical qubit flipped.
"""

import numpy as np
import stim
import torch
from torch_geometric.nn import GraphConv, global_add_pool

import onecopy
import onecopy.pyg

SAMPLES, SHOTS, NEIGHBOURS, EPOCHS = 16_000, 500, 4, 8


def syndromes(rng, noise):
    circuit = stim.Circuit.generated(
        "surface_code:rotated_memory_z",
        distance=3,
        rounds=3,
        after_clifford_depolarization=noise,
        before_measure_flip_probability=noise,
    )
    places = np.array(list(circuit.get_detector_coordinates().values())) / 2
    features = np.hstack([np.eye(4)[places[:, axis].astype(int)] for axis in range(3)], dtype=np.float32)
    sampler = circuit.compile_detector_sampler(seed=int(rng.integers(1 << 63)))
    for fired, flipped in zip(*sampler.sample(SHOTS, separate_observables=True), strict=True):
        if fired.any():
            distances = np.abs(places[fired, None] - places[fired]).max(-1)
            nearest = distances.argsort(1)[:, 1 : NEIGHBOURS + 1]
            edges = np.stack([nearest.ravel(), np.arange(len(nearest)).repeat(nearest.shape[1])])
            weights = (distances[edges[0], edges[1]] ** -2).astype(np.float32)
            yield {
                "x": features[fired],
                "edge_index": edges,
                "weight": weights,
                "y": flipped.astype(np.float32),
            }


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([GraphConv(12, 48), GraphConv(48, 48)])
        self.head = torch.nn.Sequential(torch.nn.Linear(48, 48), torch.nn.ReLU(), torch.nn.Linear(48, 1))

    def forward(self, batch):
        x = batch.x
        for layer in self.layers:
            x = layer(x, batch.edge_index, batch.weight).relu()
        return self.head(global_add_pool(x, batch.batch))[:, 0]


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the other cores are making samples
    model, ring, unseen = Decoder(), onecopy.Ring(SAMPLES), onecopy.Ring(SAMPLES)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    unseen.refill(syndromes, 10, args=(0.005,), seed=1, workers=0)
    while len(ring) < SAMPLES:
        ring.refill(syndromes, SAMPLES // SHOTS, args=(0.005,), seed=0)
    (test,) = onecopy.pyg.DataLoader(unseen, len(unseen))
    print(f"Guessing that nothing flipped: {1 - test.y.mean():.1%}")
    for epoch in range(EPOCHS):
        fixed = ring.snapshot()
        calls = round(SAMPLES / 4 / (len(unseen) / 10))  # shots in which nothing fires give no sample
        refill = ring.refill(syndromes, calls, args=(0.005,), seed=0, wait=False)
        for batch in onecopy.pyg.DataLoader(fixed, 128, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch.y).backward()
            optimizer.step()
        refill.wait()
        with torch.no_grad():
            print(f"Epoch {epoch}, {ring}: {((model(test) > 0) == test.y).float().mean():.1%}")


if __name__ == "__main__":
    main()
