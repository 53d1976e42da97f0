"""lhotse and SpeechBrain."""

import json
from itertools import count, islice

from ecosystem.case import Epochs, case, part_of
from ecosystem.generated import sentences, write_json_lines

RATE = 8_000


def _write_clips(folder, rng):
    """Each lasts a second."""
    import soundfile

    paths = [str(folder / f"{number}.wav") for number in range(50)]
    for path in paths:
        soundfile.write(path, rng.uniform(-0.5, 0.5, RATE), RATE)
    return paths


def write_cuts(folder, rng):
    from lhotse import MonoCut, Recording, SupervisionSegment

    clips = _write_clips(folder, rng)

    def cut(number, text):
        name = f"utterance-{number}"
        recording = Recording.from_file(clips[number % len(clips)], name)
        spoken = SupervisionSegment(name, name, 0, 1.0, text=text, speaker=f"speaker-{number % 300}")
        return MonoCut(name, 0, 1.0, 0, supervisions=[spoken], recording=recording).to_dict()

    write_json_lines(folder / "cuts.jsonl", (cut(*each) for each in enumerate(sentences(rng, 20_000, 30))))


@case("lhotse `K2SpeechRecognitionDataset`", write_cuts)
def lhotse_cuts(folder, **workers):
    """The sampler holds the data, and sends each batch's cuts to a worker."""
    from lhotse import CutSet
    from lhotse.dataset import AudioSamples, K2SpeechRecognitionDataset, SimpleCutSampler
    from torch.utils.data import DataLoader

    sampler = SimpleCutSampler(CutSet.from_file(folder / "cuts.jsonl").to_eager(), max_cuts=32, shuffle=True)
    dataset = K2SpeechRecognitionDataset(input_strategy=AudioSamples(), return_cuts=True)
    loader, numbers = DataLoader(dataset, None, sampler=sampler, **workers), count()

    def epoch():
        sampler.set_epoch(next(numbers))
        return islice(loader, 50)

    return Epochs(epoch)


def write_utterances(folder, rng):
    clips = _write_clips(folder, rng)
    rows = {
        f"utterance-{i}": {"wav": clips[i % len(clips)], "length": 1.0, "words": text, "speaker": i % 300}
        for i, text in enumerate(sentences(rng, 60_000, 30))
    }
    (folder / "train.json").write_text(json.dumps(rows))


@case("SpeechBrain `DynamicItemDataset`", write_utterances)
def speechbrain_items(folder, **workers):
    from speechbrain.dataio.dataio import read_audio
    from speechbrain.dataio.dataloader import make_dataloader
    from speechbrain.dataio.dataset import DynamicItemDataset

    dataset = DynamicItemDataset.from_json(folder / "train.json")
    dataset.add_dynamic_item(read_audio, takes="wav", provides="signal")
    dataset.set_output_keys(["id", "signal", "words", "speaker"])
    return make_dataloader(dataset, batch_size=32, sampler=part_of(dataset, 3_000), **workers)
