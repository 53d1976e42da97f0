"""Text, pictures and a tokenizer, for the cases of several fields."""

import json
from itertools import product

import numpy as np

WORDS = ["".join(parts) for parts in product("bdfgklmnprst", "aeiou", "bdgklmnrst", "aeiou")]


def sentences(rng, count, words):
    """Their lengths vary by half around `words`."""
    lengths = rng.integers(words // 2, words * 3 // 2 + 1, count)
    return [" ".join([WORDS[i] for i in rng.integers(len(WORDS), size=n).tolist()]) for n in lengths]


def write_picture(path, rng, side):
    from PIL import Image

    Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)).save(path)


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def word_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[MASK]", *WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", mask_token="[MASK]"
    )


def tiny_bert_config():
    from transformers import BertConfig

    return BertConfig(
        vocab_size=len(WORDS) + 3,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
