"""Tiny random embedding models and cross-encoders. Each letter is a token, and so a text's length is plain to see."""

from string import ascii_lowercase

WIDTH, EMBEDDER_LENGTH, RERANKER_LENGTH = 16, 24, 32
_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase, *(f"##{each}" for each in ascii_lowercase)]


def letters(count):
    return " ".join(ascii_lowercase[index % 26] for index in range(count))


def save_bert(folder, architecture, **config):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(_TOKENS), max_position_embeddings=RERANKER_LENGTH, initializer_range=0.5, **sizes, **config
    )
    getattr(transformers, architecture)(config).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(_TOKENS)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=RERANKER_LENGTH).save_pretrained(folder)
    return str(folder)


def save_embedder(folder, **settings):
    """As with all-MiniLM-L6-v2, its length is less than its encoder's."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    encoder = Transformer(save_bert(folder / "encoder", "BertModel"), max_seq_length=EMBEDDER_LENGTH)
    model = SentenceTransformer(modules=[encoder, Pooling(WIDTH, "cls"), Normalize()], **settings)
    model.save(str(folder), create_model_card=False)
    return str(folder)


def save_reranker(folder):
    """As ms-marco-MiniLM-L6-v2 does, it asks for raw logits."""
    activation = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    return save_bert(folder, "BertForSequenceClassification", num_labels=1, **activation)
