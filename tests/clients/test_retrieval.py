"""Real embedding and reranker models through the clients of RAG frameworks, against sentence-transformers' results."""

import cohere
import openai
import pytest
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.postprocessor import cohere_rerank
from numpy.testing import assert_allclose
from pooling.harness import serving_pooled

pytestmark = pytest.mark.model

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY, ANSWER = "Which city is the capital of France?", "Paris has been the French capital since 987."
TEXTS = ["Bananas ripen after the harvest.", "Lyon is a large city in France.", ANSWER, "鱼在水里游。"]
LONG = "The committee met again and settled nothing. " * 100


@pytest.fixture(scope="module")
def twins():
    from sentence_transformers import CrossEncoder, SentenceTransformer

    return SentenceTransformer(EMBEDDER, device="cpu"), CrossEncoder(RERANKER, device="cpu")


@pytest.fixture(scope="module")
def server(tokenizer):
    with serving_pooled(tokenizer, {"embed": EMBEDDER, "rerank": RERANKER}) as server:
        server.root_url = server.api_url.removesuffix("/v1")
        yield server


def test_openai(twins):
    with openai.OpenAI() as client:
        with pytest.raises(openai.BadRequestError, match=r"input\[4\] has 802 tokens.* 256 tokens"):
            client.embeddings.create(model=EMBEDDER, input=[*TEXTS, LONG])
        reply = client.embeddings.create(
            model=EMBEDDER, input=[*TEXTS, LONG], extra_body={"truncate_prompt_tokens": -1}
        )
    assert_allclose([each.embedding for each in reply.data], twins[0].encode([*TEXTS, LONG]), atol=1e-5)


def test_cohere(server, twins):
    texts = [*TEXTS, LONG]
    logits = twins[1].predict([(QUERY, text) for text in texts], convert_to_tensor=True)
    client = cohere.ClientV2("unused", base_url=server.root_url)
    results = client.rerank(model=RERANKER, query=QUERY, documents=texts, max_tokens_per_doc=4096).results
    assert [each.index for each in results] == logits.argsort(descending=True).tolist()
    assert_allclose([each.relevance_score for each in results], logits.sigmoid().sort(descending=True)[0], rtol=1e-3)
    first = cohere.Client("unused", base_url=server.root_url)
    [best] = first.rerank(query=QUERY, documents=[{"text": text} for text in TEXTS], top_n=1).results
    assert best.document.text == ANSWER


def test_langchain(server, twins):
    embeddings = OpenAIEmbeddings(model=EMBEDDER, check_embedding_ctx_length=False)
    assert_allclose(embeddings.embed_documents(TEXTS), twins[0].encode(TEXTS), atol=1e-5)
    found = InMemoryVectorStore.from_documents(list(map(Document, TEXTS)), embeddings).similarity_search(QUERY, k=3)
    reranker = CohereRerank(model=RERANKER, base_url=server.root_url, cohere_api_key="unused", top_n=1)
    assert [each.page_content for each in reranker.compress_documents(found[::-1], QUERY)] == [ANSWER]


def test_the_frameworks_can_ask_for_truncation(server, twins):
    cut = {"extra_body": {"truncate_prompt_tokens": -1}}
    langchain = OpenAIEmbeddings(model=EMBEDDER, check_embedding_ctx_length=False, model_kwargs=cut)
    llama_index = OpenAILikeEmbedding(EMBEDDER, api_base=server.api_url, additional_kwargs=cut)
    vectors = [langchain.embed_query(LONG), llama_index.get_text_embedding(LONG)]
    assert_allclose(vectors, twins[0].encode([LONG, LONG]), atol=1e-5)


def test_llama_index(server, twins):
    embeddings = OpenAILikeEmbedding(EMBEDDER, api_base=server.api_url)
    assert_allclose(embeddings.get_text_embedding_batch(TEXTS), twins[0].encode(TEXTS), atol=1e-5)
    index = VectorStoreIndex([TextNode(text=text) for text in TEXTS], embed_model=embeddings)
    found = index.as_retriever(similarity_top_k=3).retrieve(QUERY)
    reranker = cohere_rerank.CohereRerank(top_n=1, model=RERANKER, api_key="unused", base_url=server.root_url)
    assert [each.text for each in reranker.postprocess_nodes(found[::-1], query_str=QUERY)] == [ANSWER]
