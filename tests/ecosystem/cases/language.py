"""transformers, datasets, sentence-transformers and BEIR."""

import json
import random
from itertools import count, islice

from ecosystem.case import Epochs, case, part_of
from ecosystem.generated import sentences, tiny_bert_config, word_tokenizer, write_json_lines


def write_reviews(folder, rng):
    import datasets

    texts = sentences(rng, 100_000, 80)
    table = datasets.Dataset.from_dict({"text": texts, "label": rng.integers(2, size=len(texts))})
    table.save_to_disk(folder / "table")
    (folder / "texts.json").write_text(json.dumps(texts[:10_000]))


class Encoded:
    """The class of the tutorials on fine-tuning, over a tokenizer's output."""

    def __init__(self, encodings):
        self.encodings = encodings

    def __len__(self):
        return len(self.encodings["input_ids"])

    def __getitem__(self, index):
        return {key: column[index] for key, column in self.encodings.items()}


@case("transformers `Trainer`, over a `BatchEncoding`", write_reviews, is_wrapper=True)
def trainer_encodings(folder, num_workers, persistent_workers):
    from transformers import BertForMaskedLM, DataCollatorForLanguageModeling, Trainer, TrainingArguments

    tokenizer = word_tokenizer()
    arguments = TrainingArguments(
        folder / "output",
        per_device_train_batch_size=32,
        dataloader_num_workers=num_workers,
        dataloader_persistent_workers=persistent_workers,
        use_cpu=True,
        report_to="none",
    )
    trainer = Trainer(
        BertForMaskedLM(tiny_bert_config()),
        arguments,
        DataCollatorForLanguageModeling(tokenizer),
        Encoded(tokenizer(json.loads((folder / "texts.json").read_text()))),
    )
    return trainer.get_train_dataloader()


@case("datasets `Dataset`, in memory", write_reviews)
def datasets_in_memory(folder, **workers):
    import datasets
    from torch.utils.data import DataLoader

    dataset = datasets.load_from_disk(folder / "table", keep_in_memory=True).with_format("torch")
    return DataLoader(dataset, 128, sampler=part_of(dataset, 20_000), **workers)


@case("datasets `IterableDataset`, over a mapped file", write_reviews)
def datasets_streamed(folder, **workers):
    import datasets
    from torch.utils.data import DataLoader

    table = datasets.load_from_disk(folder / "table").select(range(30_000))
    dataset = table.to_iterable_dataset(num_shards=8).shuffle(seed=0, buffer_size=500)
    loader, numbers = DataLoader(dataset, 128, **workers), count()

    def epoch():
        dataset.set_epoch(next(numbers))  # reaches persistent workers through a tensor in shared memory
        return loader

    return Epochs(epoch)


def write_pairs(folder, rng):
    pairs = zip(sentences(rng, 100_000, 12), sentences(rng, 100_000, 12), strict=True)
    (folder / "pairs.tsv").write_text("".join(f"{first}\t{second}\n" for first, second in pairs))


def _sentence_model():
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    return SentenceTransformer(modules=[StaticEmbedding(word_tokenizer(), embedding_dim=32)], device="cpu")


def _examples(folder):
    from sentence_transformers import InputExample

    with open(folder / "pairs.tsv") as lines:
        return [InputExample(texts=line[:-1].split("\t"), label=i % 5_000) for i, line in enumerate(lines)]


@case("sentence-transformers `SentencesDataset`", write_pairs)
def sentence_pairs(folder, **workers):
    from sentence_transformers import SentencesDataset
    from torch.utils.data import DataLoader

    model = _sentence_model()
    dataset = SentencesDataset(_examples(folder), model)
    sampler = part_of(dataset, 12_000)
    return DataLoader(dataset, 128, sampler=sampler, collate_fn=model.smart_batching_collate, **workers)


@case("sentence-transformers `SentenceLabelDataset`", write_pairs)
def sentence_labels(folder, **workers):
    from sentence_transformers.sentence_transformer.datasets import SentenceLabelDataset
    from torch.utils.data import DataLoader

    collate = _sentence_model().smart_batching_collate
    loader = DataLoader(SentenceLabelDataset(_examples(folder)), 128, collate_fn=collate, **workers)
    return Epochs(lambda: islice(loader, 80))


@case("sentence-transformers `ParallelSentencesDataset`", write_pairs)
def parallel_sentences(folder, **workers):
    """Each read advances a cursor, fills a cache of embeddings, and pops from a list."""
    from sentence_transformers.sentence_transformer.datasets import ParallelSentencesDataset
    from torch.utils.data import DataLoader

    student = _sentence_model()
    dataset = ParallelSentencesDataset(student, _sentence_model(), batch_size=64)
    dataset.load_data(str(folder / "pairs.tsv"))
    sampler = part_of(dataset, 10_000)
    return DataLoader(dataset, 128, sampler=sampler, collate_fn=student.smart_batching_collate, **workers)


def write_beir(folder, rng):
    passages, questions = sentences(rng, 60_000, 60), sentences(rng, 10_000, 8)
    corpus = ({"_id": f"d{i}", "title": text[:20], "text": text} for i, text in enumerate(passages))
    write_json_lines(folder / "corpus.jsonl", corpus)
    write_json_lines(folder / "queries.jsonl", ({"_id": f"q{i}", "text": t} for i, t in enumerate(questions)))
    judged = [
        f"q{i}\td{passage}\t{int(rank < 2)}\n"
        for i in range(len(questions))
        for rank, passage in enumerate(rng.choice(len(passages), 20, replace=False))
    ]
    (folder / "qrels").mkdir()
    (folder / "qrels" / "train.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(judged))


class RotatingTriplets:
    """As in the MS MARCO training scripts: each read moves the passages that it used to the back."""

    def __init__(self, corpus, queries, qrels):
        self.corpus, self.ids, self.queries = corpus, list(queries), {}
        for key, text in queries.items():
            positives = [passage for passage, score in qrels[key].items() if score]
            negatives = [passage for passage, score in qrels[key].items() if not score]
            random.shuffle(negatives)
            self.queries[key] = {"query": text, "pos": positives, "neg": negatives}

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        query = self.queries[self.ids[index]]
        texts = [query["query"]]
        for passages in query["pos"], query["neg"]:
            passages.append(passages.pop(0))
            texts.append(self.corpus[passages[-1]]["text"])
        return texts


class TokenizeColumns:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def __call__(self, rows):
        return [
            self.tokenizer(list(texts), padding=True, return_tensors="np").data
            for texts in zip(*rows, strict=True)
        ]


@case("BEIR `GenericDataLoader`, with rotating negatives", write_beir, is_wrapper=True)
def beir_triplets(folder, **workers):
    from beir.datasets.data_loader import GenericDataLoader
    from torch.utils.data import DataLoader

    dataset = RotatingTriplets(*GenericDataLoader(str(folder)).load("train"))
    collate = TokenizeColumns(word_tokenizer())
    return DataLoader(dataset, 64, sampler=part_of(dataset, 4_000), collate_fn=collate, **workers)
