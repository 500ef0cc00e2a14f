"""A tiny ESM-2 with random weights, in the directory layout of transformers."""

import numpy as np

VOCABULARY = [
    *("<cls>", "<pad>", "<eos>", "<unk>"),
    *"LAGVSERTIDPKQNFYMHWCXBUZO.-",
    *("<null_1>", "<mask>"),
]
CHANNELS, WINDOW = 32, 80


def save_language_model(directory, seed=0, channel_count=CHANNELS, layer_count=2):
    import torch
    from transformers import EsmConfig, EsmForMaskedLM

    config = EsmConfig(
        vocab_size=len(VOCABULARY),
        pad_token_id=1,
        mask_token_id=32,
        hidden_size=channel_count,
        num_hidden_layers=layer_count,
        num_attention_heads=2,
        intermediate_size=2 * channel_count,
        max_position_embeddings=WINDOW + 4,
        position_embedding_type="rotary",
        token_dropout=True,
        initializer_range=0.1,  # Large enough for a residue to depend on its neighbors.
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        EsmForMaskedLM(config).save_pretrained(directory)
    (directory / "vocab.txt").write_text("\n".join(VOCABULARY))
    return directory


def compute_reference(name, sequences):
    """Return transformers' last hidden state for the residues of `sequences`, concatenated."""
    import torch
    from transformers import EsmModel, EsmTokenizer

    model, tokenizer = EsmModel.from_pretrained(name), EsmTokenizer(f"{name}/vocab.txt")
    with torch.no_grad():
        states = [model(**tokenizer(text, return_tensors="pt"))[0] for text in sequences]
    return np.concatenate([state[0, 1:-1] for state in states])
